import js from "@eslint/js";
import globals from "globals";

const MARKUP_SINKS = [
  "innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment",
  "parseFromString", "srcdoc",
];
const message = "Users' text stays text: describe the page with core/dom.js.";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      "eqeqeq": "error",
      "max-len": ["error", { code: 110 }],
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-restricted-properties": [
        "error",
        { object: "document", property: "write", message },
        ...MARKUP_SINKS.map((property) => ({ property, message })),
      ],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
