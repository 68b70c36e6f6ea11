// The table of jobs.

const MOST_ROWS = 500;
const CELLS = 10;  // Between the name and the box.
const DAY = new Intl.DateTimeFormat('sv', {dateStyle: 'short'});
const TIME = new Intl.DateTimeFormat('sv', {timeStyle: 'medium'});

function startOf(run) {
  const {started} = run.row;
  if (!started) return '–';
  return `${DAY.format(started) === DAY.format() ? '' : DAY.format(started)} ${TIME.format(started)}`.trim();
}

function makeRow(run) {
  const box = Object.assign(element('input'), {type: 'checkbox', tabIndex: -1, ariaLabel: 'Overlay'});
  const row = element(
      'tr', '', element('td', '', nameElement(), nameElement('small')),
      ...Array.from({length: CELLS}, () => element('td')), element('td', '', box));
  row.id = `run-${run.id}`;
  const overlay = () => {
    pinChoice();
    choice.toggle('with', run.id);
  };
  row.onclick = event => event.target === box ? overlay() : choice.set({run: run.id});
  row.onkeydown = event => {
    const action = {
      ArrowUp: () => row.previousElementSibling?.focus(),
      ArrowDown: () => row.nextElementSibling?.focus(),
      Enter: () => choice.set({run: run.id}),
      ' ': overlay,
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  };
  return row;
}

function fillRow(row, run, {chosen, overlaid, isStale}) {
  const {labels, step, rate, firstBad, checks, lost} = run.row;
  const isOld = run.isLive && (isStale || run.goneSince);
  const cells = [
    [labels.rank ?? '–'],
    [
      run.isLive && isStale ? `stale, was ${run.row.state}` : run.state,
      run.isUnwell ? 'bad' : run.isLive && !isOld && 'good'
    ],
    [number(step)],
    [isOld || rate === null ? '–' : number(Number(rate), rate < 1 ? 2 : 3)],
    [!firstBad                  ? '–' :
         firstBad.step === null ? 'yes' :
                                  `step ${number(firstBad.step)}`,
     firstBad && 'bad'],
    [number(checks), checks && 'bad'],
    [number(lost), lost && 'bad'],
    [labels.user ?? '–'],
    [labels.gpu ?? '–'],
    [startOf(run)],
  ];
  setName(row.cells[0].firstChild, labels.app ?? '');
  setName(row.cells[0].lastChild, run.otherLabels);
  cells.forEach(([text, className], i) => {
    setText(row.cells[i + 1], text);
    row.cells[i + 1].className = className || '';
  });
  row.className = [isOld && 'stale', run.hasTrouble && 'trouble'].filter(Boolean).join(' ');
  row.cells[2].dataset.trouble = run.hasTrouble && !run.isUnwell ? run.trouble : '';
  row.ariaSelected = run === chosen;
  row.lastChild.firstChild.checked = overlaid.includes(run);
}

/** `view` has the runs that are `listed`, `chosen` and `overlaid`, and whether all `isStale`. */
function renderTable(view) {
  const body = byId('jobs').tBodies[0];
  const shown = view.listed.filter((run, index) => index < MOST_ROWS || run === view.chosen);
  setList(body, shown, ({id}) => id, makeRow, (row, run) => fillRow(row, run, view));
  // The table is one stop for the Tab key.
  const stop =
      body.contains(document.activeElement) ? document.activeElement.closest('tr') : byId(`run-${view.chosen?.id}`);
  for (const row of body.rows) row.tabIndex = row === stop ? 0 : -1;
  setText(byId('count'), shown.length === runs.size ? `${runs.size}` : `${shown.length} of ${runs.size}`);
  byId('forget').hidden = ![...runs.values()].some(run => run.goneSince);
}
