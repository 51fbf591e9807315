// The dialog in which a person says how a session went, beneath what has been said of it so far.

import { get, of, post } from "./api.js";
import { field, h } from "./dom.js";
import { asText, dotted, inline, pill, visible } from "./format.js";
import { dialog } from "./parts.js";
import { place } from "./store.js";

function said({ kind, score, turn, by, label, correction, note, tool, args }) {
  const verdict =
    kind !== "given" ? pill("denied", kind) : score != null && pill(score < 0.5 ? "failed" : "ok", `${score}`);
  return h(
    "div.inset",
    h("p", verdict, " ", h("small", visible(dotted(by, turn && `turn ${turn}`, label)))),
    tool && h("p", h("b.code", `${visible(tool)} `), inline(args)),
    correction != null && h("p", "Should have been: ", asText(correction)),
    note && h("p.quiet", asText(note)),
  );
}

export async function feedbackDialog(session) {
  const [{ signal }, path] = [place, of(session, "/feedback")];
  const earlier = (await get(path)).map(said);
  const score = h(
    "select",
    Object.entries({ "No score": "", Good: 1, Bad: 0 }).map(([name, value]) => h("option", { value }, name)),
  );
  const turn = h("input", { type: "number", min: 1, placeholder: "The whole session" });
  const [label, correction, note] = [h("input", { maxlength: 200 }), h("textarea", { rows: 2 }), h("input")];
  const body = [
    earlier,
    field("Score", score),
    field("Turn", turn),
    field("Label", label, "A word to choose cases by."),
    field("Correction", correction, "What it should have answered."),
    field("Note", note),
  ];
  const text = (control) => control.value.trim() || undefined;
  const figure = (control) => text(control) && Number(control.value);
  dialog(signal, "Feedback", body, h("button.primary", "Save"), async () => {
    const [words, numbers] = [Object.entries({ label, correction, note }), Object.entries({ score, turn })];
    const given = [...words.map(([key, one]) => [key, text(one)]), ...numbers.map(([key, one]) => [key, figure(one)])];
    await post(path, Object.fromEntries(given));
  });
}
