"""The shapes of requests. Checked at the door, so that handlers can trust them."""
