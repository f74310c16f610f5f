"""What is particular to each kind of write: what is sent, in which order, and what shows that it worked."""
