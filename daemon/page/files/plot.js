// One field's plot, of one run or several.

const COLOURS = [
  '#2b7de9', '#e8870e', '#1fa463', '#a85fd6', '#0fa7b5', '#d6569b', '#8f9a1b', '#8c6d4f', '#6b7fd7', '#c9a227',
  '#58b89a', '#7d8794', '#e0715a', '#4aa3df', '#6fa83a', '#b07aa1'
];
const TRIPWIRE_RANK = 4;  // It has records of bad passes alone, so a line between them would mislead.
const LARGEST = 1e300;    // So that a range is finite too.

const cssColour = name => getComputedStyle(document.documentElement).getPropertyValue(name);
const nearest = (points, x) =>
    points.reduce((best, each) => Math.abs(each[0] - x) < Math.abs(best[0] - x) ? each : best);

// Its legend needs inline styles, which the daemon forbids.
Dygraph.PLUGINS = Dygraph.PLUGINS.filter(plugin => plugin !== Dygraph.Plugins.Legend);

class Plot {
  graph = null;
  lines = [];  // Each has a run, its colour and its points.
  cursor = null;

  constructor(id) {
    this.id = id;
    this.log =
        Object.assign(element('button', '', 'log'), {type: 'button', id: `log-${id}`, title: 'Logarithmic scale'});
    this.log.onclick = () => choice.toggle('log', id);
    [this.name, this.group, this.last] = [nameElement('b'), nameElement('small'), element('b', 'last')];
    this.area = Object.assign(element('div', 'area'), {tabIndex: 0, id: `plot-${id}`, role: 'img'});
    this.area.onkeydown = event => this.moveCursor(event);
    this.area.onblur = () => this.showCursor(null);
    this.readout = element('small', 'readout');
    this.figure = element(
        'figure', '', element('figcaption', '', element('div', '', this.name, this.group), this.last, this.log),
        this.area, this.readout);
    this.figure.plot = this;
  }

  /** `last` is the chosen run's, which may not have the field. */
  describe(field, last) {
    this.field = field;
    setName(this.name, field.name);
    setName(this.group, field.group);
    setText(this.last, number(last));
    this.last.classList.toggle('bad', last !== undefined && !Number.isFinite(last));
    this.log.ariaPressed = this.isLog;
    this.area.ariaLabel = `${field.group} ${field.name}. The arrow keys read its values.`;
  }

  get isLog() {
    return choice.list('log').includes(this.id);
  }
  get unit() {
    return this.field.hasSteps ? 'step' : 'value';
  }

  draw(lines) {
    const ends = this.field.hasSteps ? [choice.get('from'), choice.get('to')] : ['', ''];
    const inputs = [...lines.flatMap(({points, colour}) => [points, colour]), ...ends, this.isLog, cssColour('--rule')];
    if (this.graph && inputs.length === this.inputs.length && inputs.every((each, i) => each === this.inputs[i]))
      return;
    if (lines.length === 0) return this.erase();
    const {isLog} = this;
    const rows = lines
                     .flatMap(({points}, line) => points.map(([x, y]) => {
                       const row = [x, ...lines.map(() => null)];
                       row[line + 1] =
                           Number.isFinite(y) && (y > 0 || !isLog) ? Math.max(-LARGEST, Math.min(y, LARGEST)) : NaN;
                       return row;
                     }))
                     .sort((a, b) => a[0] - b[0]);
    const logscale = isLog && rows.some(row => row.slice(1).some(y => y > 0));
    let [from, to] = [Number(ends[0] || rows[0][0]), Number(ends[1] || rows.at(-1)[0])];
    if (ends.every(Boolean) && from > to) [from, to] = [to, from];
    if (this.graph && (lines.length !== this.lines.length || logscale !== this.graph.getOption('logscale')))
      this.erase();
    const margin = from < to ? (to - from) / 80 : 1;  // So that the first and last values are not hidden by an edge.
    Object.assign(this, {lines, inputs, rows, window: [from, Math.max(from, to)]});
    const options = {
      dateWindow: [from - margin, this.window[1] + margin],
      colors: lines.map(({colour}) => colour),
      gridLineColor: cssColour('--rule'),
      axisLineColor: cssColour('--faint'),
      logscale,
      drawPoints: rows.length < 40 || this.field.rank === TRIPWIRE_RANK,
    };
    this.graph ? this.graph.updateOptions({...options, file: rows}) :
                 this.graph = new Dygraph(this.area, rows, {...options, ...this.fixedOptions()});
    this.showCursor(this.cursor);
  }

  fixedOptions() {
    return {
      labels: ['x', ...this.lines.map((_, i) => `${i}`)],
      connectSeparatedPoints: true,
      strokeWidth: this.field.rank === TRIPWIRE_RANK ? 0 : 1.3,
      pointSize: 2,
      yRangePad: 6,
      axisLabelFontSize: 11,
      axes: {
        x: {axisLabelFormatter: x => Number.isInteger(x) ? number(x) : '', pixelsPerLabel: 60, logscale: false},
        y: {
          axisLabelFormatter: y => Math.abs(y) >= 1e6 ? Number(y.toPrecision(6)).toExponential() : number(y, 6),
          axisLabelWidth: 52,
          pixelsPerLabel: 28
        },
      },
      // Without its gestures for touch, which would keep the page from scrolling.
      interactionModel: {
        mousedown: Dygraph.defaultInteractionModel.mousedown,
        willDestroyContextMyself: true,
        dblclick: () => {
          this.erase();
          choice.set({from: '', to: ''});
        },
      },
      zoomCallback: (from, to) => {
        const isWhole = from <= this.window[0] && to >= this.window[1];
        if (this.field.hasSteps && !isWhole) choice.set({from: Math.floor(from), to: Math.ceil(to)});
      },
      highlightCallback: (_, x) => this.showCursor(x),
      unhighlightCallback: () => this.showCursor(null),
      underlayCallback: (canvas, area, graph) => this.markNonFinite(canvas, area, graph),
    };
  }

  erase() {
    this.graph?.destroy();
    this.graph = null;
  }

  markNonFinite(canvas, area, graph) {
    const places = this.lines.flatMap(({points}) => points.filter(([, y]) => !Number.isFinite(y)));
    canvas.fillStyle = cssColour('--mark');
    for (const pixel of new Set(places.map(([x]) => Math.round(graph.toDomXCoord(x))))) {
      if (pixel >= area.x) canvas.fillRect(pixel - 1, area.y, 3, area.h);
    }
  }

  /** With no cursor, the readout sums up what is in view. */
  showCursor(x) {
    this.cursor = x;
    if (x === null) return setText(this.readout, this.summary());
    const values = this.lines.map(({label, points}) => {
      const [at, y] = nearest(points, x);
      return `${label && `${label}: `}${number(y, 7)}${at === x ? '' : ` (at ${number(at)})`}`;
    });
    setText(this.readout, `${this.unit} ${number(x)}: ${values.join(', ')}`);
  }

  summary() {
    let [least, greatest, bad, isBadEarlier] = [Infinity, -Infinity, null, false];
    for (const {points, label} of this.lines) {
      for (const [x, y] of points) {
        isBadEarlier ||= x < this.window[0] && !Number.isFinite(y);
        if (x < this.window[0] || x > this.window[1]) continue;
        if (Number.isFinite(y)) [least, greatest] = [Math.min(least, y), Math.max(greatest, y)];
        if (!Number.isFinite(y) && (!bad || x < bad.x)) bad = {x, y, whose: label && ` in ${label}`};
      }
    }
    return [
      least <= greatest && `${number(least)} to ${number(greatest)}`,
      bad && `${isBadEarlier ? '' : 'first '}${number(bad.y)} at ${this.unit} ${number(bad.x)}${bad.whose}`,
      this.isLog && least <= 0 && 'values up to 0 are not drawn',
    ].filter(Boolean)
        .join('; ');
  }

  moveCursor(event) {
    if (!this.graph) return;
    const xs = [...new Set(this.rows.map(([x]) => x))].filter(x => x >= this.window[0] && x <= this.window[1]);
    const at = this.cursor === null ? xs.length : xs.findIndex(x => x >= this.cursor);
    const by = event.shiftKey ? 20 : 1;
    const next = {ArrowLeft: at - by, ArrowRight: at + by, Home: 0, End: xs.length}[event.key];
    if (next === undefined || xs.length === 0) return;
    event.preventDefault();
    this.showCursor(xs[Math.max(0, Math.min(next, xs.length - 1))]);
    this.graph.setSelection(this.graph.getRowForX(this.cursor));
  }
}
