"""Every message, as frozen structs. Their JSON is the stored format."""
