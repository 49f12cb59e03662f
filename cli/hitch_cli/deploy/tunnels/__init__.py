"""The tunnel through which ChatGPT reaches the bridge: cloudflared or ngrok, in a container."""
