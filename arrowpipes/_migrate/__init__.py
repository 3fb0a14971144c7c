"""What only the states of earlier releases need. The reader of states alone imports it."""
