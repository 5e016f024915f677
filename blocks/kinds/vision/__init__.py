"""Images, and the masks, boxes and points that go with them."""
