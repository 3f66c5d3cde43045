// @ts-check
// Tells of a waiting question, and of the end of a long run, in JupyterLab's own notifications.
// One pops up only if the run's dashboard is out of sight.

import { shared } from "../shared.js";

const { Notification } = await shared("@jupyterlab/apputils");

const LONG_RUN_SECONDS = 10;
const APPEARING_MS = 1500; // a run's first question may come before its dashboard is drawn

/** @typedef {import("./channel.js").Run} Run */

/**
 * @param {import("./channel.js").Channel} channel
 * @param {(run: string) => void} open shows a run in the panel
 */
export function notifyOfRuns(channel, open) {
  /** @type {Map<string, string>} the notification of each question that waits */
  const waiting = new Map();
  const going = new Set();
  let lastFailure = ""; // its notification, which the next run makes out of date
  /**
   * @param {Run} run
   * @param {string} text
   * @param {"warning" | "success" | "error"} type
   */
  const emit = (run, text, type) => {
    const notebook = channel.context.path.split("/").at(-1);
    const actions = [{ label: "Show the run", callback: () => open(run.id) }];
    const autoClose = isInSight(run) ? 0 : false;
    return Notification.emit(`${notebook}: ${text}`, type, { actions, autoClose });
  };
  const dismiss = (/** @type {Set<string>} */ stillOpen) => {
    for (const [key, notification] of waiting) {
      if (stillOpen.has(key)) continue;
      Notification.dismiss(notification);
      waiting.delete(key);
    }
  };
  channel.context.disposed.connect(() => dismiss(new Set()));
  const update = () => {
    const stillOpen = new Set();
    for (const run of channel.own) {
      for (const [node, text, time] of run.questions ?? []) {
        const key = `${run.id} ${node} ${time}`;
        stillOpen.add(key);
        if (!waiting.has(key)) waiting.set(key, emit(run, `${node} asks: ${text}`, "warning"));
      }
      if (!run.ended && lastFailure && !going.has(run.id)) Notification.dismiss(lastFailure);
      if (!run.ended) going.add(run.id);
      else if (going.delete(run.id) && run.ended - run.started >= LONG_RUN_SECONDS) {
        if (run.status === "success") emit(run, "the run succeeded.", "success");
        else if (run.status === "failed")
          lastFailure = emit(run, `the run failed. ${run.reason}`, "error");
        else emit(run, `the run was ${run.status}.`, "warning");
      }
    }
    dismiss(stillOpen);
  };
  channel.addEventListener("change", () => setTimeout(update, APPEARING_MS));
}

/**
 * Whether the top of one of the run's dashboards, where its questions are, is on the screen.
 * @param {Run} run
 */
function isInSight(run) {
  const headers = document.querySelectorAll(`.dage[data-run="${CSS.escape(run.id)}"] > header`);
  return (
    !document.hidden &&
    [...headers].some((header) => {
      const { left, bottom } = header.getBoundingClientRect();
      return header.contains(document.elementFromPoint(left + 20, bottom - 10));
    })
  );
}
