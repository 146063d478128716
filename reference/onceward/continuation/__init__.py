"""The reference scheduler for durable continuation, after Paperclip's design."""
