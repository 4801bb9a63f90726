// node rhea_client.mjs PORT CONTAINER COUNT [CAPABILITY...]
// Attaches to the durable `inbox`, prints and accepts COUNT messages, and leaves.
import process from "node:process";
import rhea from "rhea";

const [port, id, count, ...capabilities] = process.argv.slice(2);
const connection = rhea.create_container({ id })
  .connect({ host: "127.0.0.1", port: Number(port), reconnect: false });
const receiver = connection.open_receiver({
  name: "inbox",
  source: { address: "topic://news", durable: 2, expiry_policy: "never", capabilities },
  credit_window: 0,
});
let missing = Number(count);

function leaveWhenDone() {
  if (missing === 0) setTimeout(() => connection.close());
}

receiver.on("receiver_open", () => {
  receiver.add_credit(missing);
  leaveWhenDone();
});
receiver.on("message", ({ message }) => {
  console.log(message.body);
  missing -= 1;
  leaveWhenDone();
});
