"""Reading what people save: encodings, delimited tables and numbers, for every reader."""
