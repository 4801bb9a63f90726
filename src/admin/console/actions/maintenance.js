// What an operator can do to the broker as a whole.

import { change } from "../core/api.js";
import { ask } from "../widgets/dialog.js";

export function reload() {
  ask({
    title: "Reload the configuration?",
    explanation: "The broker reads its file again. A file with a mistake changes nothing.",
    verb: "Reload",
    async perform() {
      /** @type {{ changed: string[], needs_restart: string[] }} */
      const { changed, needs_restart: waiting } = await change("POST", "reload", {});
      const outcome = `Changed: ${changed.join(", ") || "nothing"}.`;
      if (waiting.length > 0) throw new Error(`${outcome} A restart is needed for: ${waiting.join("; ")}.`);
      return outcome;
    },
  });
}

export function openLinks() {
  ask({
    title: "Open the links?",
    explanation: "This broker then takes messages from the other brokers, as the one that was backed up did.",
    verb: "Open",
    async perform() {
      await change("POST", "links/open", {});
      return "The links are open.";
    },
  });
}

export function acknowledgeDamage() {
  ask({
    title: "Acknowledge the damage?",
    explanation: "The broker stops reporting what it has found so far. Lost messages stay counted.",
    verb: "Acknowledge",
    async perform() {
      await change("POST", "store/acknowledge-damage", {});
      return "Acknowledged.";
    },
  });
}
