"""One run: what the output holds, the stages in turn, and the commit."""
