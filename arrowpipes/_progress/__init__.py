"""How far an epoch has come, and what is left of it after a resize or an edit."""
