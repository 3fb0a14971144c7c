"""Work on Arrow columns: gathering, encoding, decoding and converting, chosen once per type."""
