// Calls to the API, under the token that this tab signed in with.

export const session = {
  holder: null,
  get token() {
    return sessionStorage.getItem("token");
  },
  get isOperator() {
    return this.holder?.role === "operator";
  },
  get mayReview() {
    return this.isOperator || this.holder?.role === "reviewer";
  },
  begin(token) {
    sessionStorage.setItem("token", token);
  },
  end() {
    sessionStorage.removeItem("token");
    location.reload();
  },
};

export async function call(method, path, body) {
  const isFile = body instanceof Blob;
  const headers = {
    Authorization: `Bearer ${encodeURIComponent(session.token)}`,
    "Content-Type": isFile ? "application/octet-stream" : "application/json",
  };
  const response = await fetch(`api/${path}`, {
    method,
    headers,
    body: isFile ? body : JSON.stringify(body),
  }).catch(() => Promise.reject(new Error("the console cannot be reached")));
  if (response.status === 401 && session.holder) session.end();
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.error ?? `the console answered ${response.status} ${response.statusText}`;
  throw Object.assign(new Error(message), { status: response.status, kind: answer?.kind });
}

export const get = (path, query = {}) => call("GET", `${path}?${new URLSearchParams(query)}`);
export const post = (path, body = {}) => call("POST", path, body);
