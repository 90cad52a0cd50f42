"""Response bodies: passing them on, decoding, holding and metering them."""
