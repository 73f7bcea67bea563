// Has the device make or use a passkey, and sends its answer with the form. The key never leaves the device.
addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.options) return;
  event.preventDefault();
  const bytes = (text) => Uint8Array.from(atob(text.replace(/-/g, "+").replace(/_/g, "/")), (c) => c.charCodeAt(0));
  const hex = (buffer) => Array.from(new Uint8Array(buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const button = form.querySelector("button"), failed = document.getElementById("failed");
  const publicKey = JSON.parse(form.dataset.options);
  publicKey.challenge = bytes(publicKey.challenge);
  for (const each of [publicKey.user, ...(publicKey.allowCredentials ?? [])]) if (each) each.id = bytes(each.id);
  button.disabled = failed.hidden = true;
  try {
    const { rawId, response } = await navigator.credentials[publicKey.user ? "create" : "get"]({ publicKey });
    const parts = publicKey.user
      ? [rawId, response.clientDataJSON, response.attestationObject]
      : [response.authenticatorData, response.clientDataJSON, response.signature];
    form.elements.signature.value = ["passkey", ...parts.map(hex)].join(" ");
    form.submit();
  } catch {
    button.disabled = failed.hidden = false;
  }
});
