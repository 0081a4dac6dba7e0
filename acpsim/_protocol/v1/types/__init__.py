"""The shapes of ACP v1's messages, one topic a module. Each is imported when first needed."""
