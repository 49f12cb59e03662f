// Only the page can fetch a `blob:` address, or one that needs the login.

async function picture({ url, maxBytes, milliseconds }) {
  const chunks = [];
  let size = 0;
  try {
    const signal = AbortSignal.timeout(milliseconds);
    const response = await fetch(url, { redirect: "error", signal });
    if (!response.ok) return { size: 0, data: "" };
    for await (const chunk of response.body) {
      size += chunk.length;
      if (size > maxBytes) return { size, data: "" };
      chunks.push(chunk);
    }
  } catch {
    return { size: 0, data: "" };
  }
  return { size, data: new Uint8Array(await new Blob(chunks).arrayBuffer()).toBase64() };
}
