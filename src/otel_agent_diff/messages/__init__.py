"""Parse model requests and responses, independently of the span attributes that carry them."""
