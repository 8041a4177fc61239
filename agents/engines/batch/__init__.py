"""Many inferences at once, as arrays, with the draws that the agents would see."""
