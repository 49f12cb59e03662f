"""Adding hitch to ChatGPT, by the pages that a person would use. The host imports `messages`."""
