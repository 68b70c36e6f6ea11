// All runs that the page has seen. It keeps what the daemon forgets, by restarting or after `keep_finished`.

const FINDING = {
  end: 0,
  nonFinite: 1,
  check: 2,
  error: 3,
  stall: 4,
  loss: 5
};  // As in Finding::Kind.
const UNKNOWN_FOR_MS = 60000;
const MOST_PLOTS_AT_ONCE = 64;
const PLOTS_OF_AN_ENDED_RUN = 24;

class Run {
  fields = new Map();  // By id.
  kernels = [];
  points = new Map();  // By field, as [x, y].
  goneSince = null;
  earlier = null;  // What an earlier daemon knew.

  update(row, daemon) {
    if (this.row && this.daemon !== daemon) this.earlier = {row: this.row, points: new Map(this.points)};
    this.row = this.earlier ? this.joined(this.earlier.row, row) : row;
    this.daemon = daemon;
    this.goneSince = null;
  }

  joined(old, row) {
    const lasting = old.findings.filter(({kind}) => kind !== FINDING.end && kind !== FINDING.stall);
    const isTold = ({kind, text}) => lasting.some(
        each => each.text === text || (each.kind === kind && (kind === FINDING.nonFinite || kind === FINDING.error)));
    return {
      ...row,
      started: old.started,
      firstStep: old.firstStep || row.firstStep,
      step: row.step ?? old.step,
      firstBad: old.firstBad ?? row.firstBad,
      checks: old.checks + row.checks,
      lost: old.lost + row.lost,
      hasTrouble: row.hasTrouble || lasting.some(({isTrouble}) => isTrouble),
      findings: [...lasting, ...row.findings.filter(each => !isTold(each))].sort((a, b) => a.kind - b.kind),
    };
  }

  get id() {
    return this.row.id;
  }
  get isLive() {
    return source.isLive && ['running', 'stalled'].includes(this.row.state);
  }
  get state() {
    return this.isLive && this.goneSince ? 'unknown' : this.row.state === 'closed' ? 'finished' : this.row.state;
  }
  get isUnwell() {
    return !['running', 'finished', 'logged', 'unknown'].includes(this.state);
  }
  get hasTrouble() {
    return this.isUnwell || this.row.hasTrouble;
  }
  /** In a word or two. */
  get trouble() {
    const {firstBad, checks, lost} = this.row;
    return this.isUnwell ? this.state :
        firstBad         ? 'NaN or Inf' :
        checks           ? 'failed check' :
        lost             ? 'lost records' :
                           'error';
  }

  /** The labels that have no column. */
  get otherLabels() {
    const labels = Object.entries(this.row.labels).filter(([key]) => !['app', 'rank', 'user', 'gpu'].includes(key));
    return [...labels.map(([key, value]) => `${key} ${value}`), this.row.file].filter(Boolean).join(' · ');
  }
  get name() {
    const {app, rank} = this.row.labels;
    return [app, rank !== undefined && `rank ${rank}`, this.otherLabels].filter(Boolean).join(' · ');
  }

  /** A run that has ended is asked for each thing once. */
  get version() {
    return this.isLive ? NaN : `${this.daemon} ${this.row.state} ${this.row.step}`;
  }

  async loadDetail() {
    const {version} = this;
    if (this.goneSince || this.detailVersion === version) return;
    const {fields, kernels, lacksFields} = await source.get('detail', this.id);
    for (const [id, group, name, last, rank, hasSteps, wasBad] of fields)
      this.fields.set(id, {id, group, name, last: Number(last), rank, hasSteps, wasBad});
    Object.assign(this, {kernels, lacksFields, detailVersion: version});
  }

  async loadPlots(ids) {
    const {version, daemon} = this;
    const wanted =
        ids.filter(id => this.fields.has(id) && this.points.get(id)?.version !== version).slice(0, MOST_PLOTS_AT_ONCE);
    if (this.goneSince || wanted.length === 0) return;
    const reply = await source.get('plots', this.id, wanted);
    if (reply.daemon !== daemon) return;  // Its points would replace those of the one before.
    for (const [id, flat] of Object.entries(reply.plots)) {
      const points = Array.from({length: flat.length / 2}, (_, i) => [Number(flat[2 * i]), Number(flat[2 * i + 1])]);
      const before = (this.earlier?.points.get(id) ?? []).filter(([x]) => x < points[0][0]);
      this.points.set(id, Object.assign([...before, ...points], {version}));
    }
  }

  /** So that there is something to show once the daemon has forgotten it. */
  async loadForLater() {
    await this.loadDetail();
    await this.loadPlots(inPlotOrder([...this.fields.values()]).slice(0, PLOTS_OF_AN_ENDED_RUN).map(({id}) => id));
  }
}

const inPlotOrder = fields => fields.sort((a, b) => a.rank - b.rank || b.wasBad - a.wasBad);

const runs = new Map();

function updateRuns({daemon, runs: rows}) {
  for (const row of rows) {
    if (!runs.has(row.id)) runs.set(row.id, new Run());
    runs.get(row.id).update(row, daemon);
  }
  const listed = new Set(rows.map(({id}) => id));
  const inUse = [choice.get('run'), ...choice.list('with')];
  for (const run of [...runs.values()].filter(({id}) => !listed.has(id))) {
    run.goneSince ??= Date.now();
    const mayReturn = run.isLive && Date.now() - run.goneSince < UNKNOWN_FOR_MS;
    if (!run.hasTrouble && !mayReturn && !inUse.includes(run.id)) runs.delete(run.id);
  }
}

const NATURAL = new Intl.Collator('en', {numeric: true});

/** Trouble comes first, and the worst of that before the rest. */
function sortedRuns() {
  // A launcher kills the other ranks when one fails.
  const worst = ['stalled', 'gpu_fault', 'failed', 'died'];
  const urgency = run => run.isUnwell ? worst.indexOf(run.state) :
                                        worst.length +
          (run.hasTrouble ? 0 :
               run.isLive ? 1 :
                            2);
  return [...runs.values()]
      .map(run => ({run, urgency: urgency(run), name: run.name}))
      .sort((a, b) => a.urgency - b.urgency || NATURAL.compare(a.name, b.name) || b.run.row.started - a.run.row.started)
      .map(({run}) => run);
}
