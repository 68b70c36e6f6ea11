// Where the page gets its data: from the daemon, or in a report from its own file.

class Refusal extends Error {}

class DaemonSource {
  isLive = true;


  async get(kind, run, fields = []) {
    const token = sessionStorage.token ?? '';
    if (/[^!-~]/.test(token)) throw new Refusal('the token was refused');
    const reply = await fetch(
        run === undefined ? `page/${kind}` : `page/${kind}?${[run, ...fields]}`,
        {headers: token ? {Authorization: `Bearer ${token}`} : {}, signal: AbortSignal.timeout(15000)});
    if (reply.status === 401) throw new Refusal(token ? 'the token was refused' : 'it needs a token');
    if (!reply.ok) throw new Error(`status ${reply.status}`);
    return reply.json();
  }
}

class ReportSource {
  isLive = false;

  async get(kind, run) {
    return JSON.parse(byId(run === undefined ? kind : `${kind}?${run}`).textContent);
  }
}

const source = byId('runs') ? new ReportSource() : new DaemonSource();

/** What the user has chosen. It is kept in the address, so that a reload or a link brings it back. */
const choice = {
  values: new URLSearchParams(location.hash.slice(1)),

  get(key) {
    return this.values.get(key) ?? '';
  },
  list(key) {
    return this.get(key).split(' ').filter(Boolean);
  },
  set(changes) {
    for (const [key, value] of Object.entries(changes)) {
      value === '' ? this.values.delete(key) : this.values.set(key, value);
    }
    history.replaceState(null, '', `#${this.values}`);
    render();
  },
  toggle(key, item) {
    const items = this.list(key);
    this.set({[key]: (items.includes(item) ? items.filter(each => each !== item) : [...items, item]).join(' ')});
  },
};
