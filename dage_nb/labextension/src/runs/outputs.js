// @ts-check
// After a reload, Jupyter no longer routes a run's updates to its cell, which may be empty or hold
// an older output. This puts the run's dashboard back there, and keeps its saved form up to date.

/**
 * @typedef {import("./channel.js").Channel} Channel
 * @typedef {import("./channel.js").Run} Run
 * @typedef {import("@jupyter/ydoc").ISharedCodeCell} Cell
 */

const WIDGET = "application/vnd.jupyter.widget-view+json";

/** @param {Channel} channel */
export function restoreOutputs(channel) {
  const latest = new Map(channel.own.map((run) => [`${run.marker}`, run]));
  for (const [marker, run] of latest) {
    const cell = channel.routed.has(marker) ? null : cellOf(channel, run);
    const saved = cell?.outputs.map(htmlOf).find((html) => html.includes(marker));
    if (!cell || (run.ended && !saved?.includes("dage-unfinished"))) continue;
    channel.routed.add(marker);
    restore(channel, run).catch(console.warn);
  }
}

/**
 * @param {Channel} channel
 * @param {Run} run
 */
async function restore(channel, run) {
  const link = await channel.attach(run.id, run.marker);
  channel.context.disposed.connect(() => link.close());
  let written = "";
  link.store.listeners.add(async () => {
    const shown = link.store.run;
    const [isFirst, state] = [!written, `${shown?.id} ${shown?.ended}`];
    if (state === written) return;
    written = state;
    const { bundle } = await link.ask(["saved"], { run: shown?.id }).catch(() => ({}));
    const cell = cellOf(channel, run);
    if (bundle && cell) put(cell, bundle, `${run.marker}`, isFirst, channel);
  });
}

/**
 * Puts the saved form in the place of its earlier self. At first it may also be added, and then
 * replaces what an earlier run left. Later, a cell that was cleared stays clear.
 * @param {Cell} cell
 * @param {Record<string, string>} data
 * @param {string} marker
 * @param {boolean} mayAdd
 * @param {Channel} channel
 */
function put(cell, data, marker, mayAdd, channel) {
  const output = { output_type: "display_data", data, metadata: {} };
  const place = cell.outputs.findIndex((other) => htmlOf(other).includes(marker));
  if (place >= 0) return cell.updateOutputs(place, place + 1, [output]);
  if (!mayAdd) return;
  const going = channel.own.filter((run) => !run.ended).map((run) => `${run.marker}`);
  /** @param {any} other */
  const isOutdated = (other) => {
    const html = htmlOf(other);
    if (html.includes("dage-saved")) return !going.some((one) => html.includes(one));
    const isWidget = other.data?.[WIDGET] && String(other.data["text/plain"]) === "Running…";
    return isWidget || other.ename === "RunFailed";
  };
  cell.setOutputs([...cell.outputs.filter((other) => !isOutdated(other)), output]);
}

/**
 * @param {Channel} channel
 * @param {Run} run
 */
function cellOf({ context }, run) {
  const cell = context.model.sharedModel.cells.find((one) => one.getId() === run.cell);
  return cell?.cell_type === "code" ? /** @type {Cell} */ (cell) : null;
}

/** @param {any} output */
function htmlOf(output) {
  return [output.data?.["text/html"] ?? ""].flat().join("");
}
