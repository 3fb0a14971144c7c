"""The graph that a chain describes. Each node gives one lane's rows from any position on."""
