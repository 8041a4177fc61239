"""The fast path: no event and no mailbox for each message of a round."""
