// The client under test: a chat over streamable HTTP that reconnects, and loads its session again.

class Lost extends Error {}

class Connection {
  #headers = {};
  #pending = new Map();
  #nextId = 0;
  #ended = new AbortController();

  constructor(url, onUpdate) {
    this.url = url;
    this.onUpdate = onUpdate;
  }

  async open() {
    const hello = { id: this.#nextId++, method: "initialize", params: { protocolVersion: 1 } };
    const response = await this.#post(hello);
    await response.json();
    this.#headers = { "Acp-Connection-Id": response.headers.get("Acp-Connection-Id") };
    this.listen();
  }

  // Reads the stream of a session, or else the connection's own. When one ends, all is lost.
  async listen(sessionId) {
    const headers = { ...this.#headers, Accept: "text/event-stream" };
    if (sessionId) headers["Acp-Session-Id"] = sessionId;
    try {
      const response = await fetch(this.url, { headers, signal: this.#ended.signal });
      let unfinished = "";
      for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
        const lines = (unfinished + text).split("\n");
        unfinished = lines.pop();
        for (const line of lines) if (line.startsWith("data:")) this.#take(JSON.parse(line.slice(5)));
      }
    } catch {
      // A stream that is cut off means the same as one that ends.
    }
    this.#ended.abort();
    for (const { reject } of this.#pending.values()) reject(new Lost("the connection was lost"));
  }

  request(method, params) {
    return new Promise((resolve, reject) => {
      const id = this.#nextId++;
      this.#pending.set(id, { resolve, reject });
      this.#post({ id, method, params }).catch(reject);
    });
  }

  async close() {
    await fetch(this.url, { method: "DELETE", headers: this.#headers });
  }

  async #post(message) {
    if (this.#ended.signal.aborted) throw new Lost("the connection was lost");
    const headers = { ...this.#headers, "Content-Type": "application/json" };
    if (message.params.sessionId) headers["Acp-Session-Id"] = message.params.sessionId;
    const body = JSON.stringify({ jsonrpc: "2.0", ...message });
    const response = await fetch(this.url, { method: "POST", headers, body });
    if (!response.ok) throw new Lost(`a POST was refused with ${response.status}`);
    return response;
  }

  #take({ id, method, params, result, error }) {
    if (method === "session/update") this.onUpdate(params.update);
    if (method) return;
    const { resolve, reject } = this.#pending.get(id);
    this.#pending.delete(id);
    error ? reject(new Error(error.message)) : resolve(result);
  }
}

export class Chat {
  #connection;
  #reply = "";

  constructor(url) {
    this.url = url;
  }

  // Gives the reply. If the connection is lost, it connects and asks once more.
  async prompt(text, retries = 1) {
    try {
      this.#connection ??= await this.#connect();
      this.#reply = ""; // a load has replayed the old replies
      const prompt = [{ type: "text", text }];
      await this.#connection.request("session/prompt", { sessionId: this.sessionId, prompt });
      return this.#reply;
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
      this.#connection = undefined;
      if (retries === 0) throw error;
      return this.prompt(text, retries - 1);
    }
  }

  async close() {
    await this.#connection?.close();
  }

  async #connect() {
    const connection = new Connection(this.url, (update) => {
      if (update.sessionUpdate === "agent_message_chunk") this.#reply += update.content.text;
    });
    await connection.open();
    const place = { cwd: process.cwd(), mcpServers: [] };
    if (this.sessionId) await connection.request("session/load", { sessionId: this.sessionId, ...place });
    else ({ sessionId: this.sessionId } = await connection.request("session/new", place));
    connection.listen(this.sessionId);
    return connection;
  }
}
