// The aedes broker (MQTT 3.1.1), with the access rules that tests/support/guarded_brokers.py describes.
//
//   node aedes.js PORT [MOST_FILTERS]
//
// With MOST_FILTERS it hangs up on a SUBSCRIBE that holds more, as AWS IoT does past 8.
// It prints "ready", and ends when its standard input closes.
const net = require("net");

const [port, mostFilters = Infinity] = process.argv.slice(2).map(Number);
const isGuarded = (client) => client?.user === "gateway";

async function main() {
  const { Aedes } = await import("aedes");
  const broker = await Aedes.createBroker({
    authenticate(client, user, _password, done) {
      client.user = user;
      client._parser.prependListener("packet", (packet) => {
        if (packet.subscriptions?.length > mostFilters) client.conn.destroy();
      });
      done(null, true);
    },
    authorizePublish(client, { topic }, done) {
      done(isGuarded(client) && /denied|readonly/.test(topic) ? new Error("not allowed") : null);
    },
    authorizeSubscribe(client, subscription, done) {
      if (isGuarded(client) && /denied/.test(subscription.topic)) return done(new Error("not allowed"));
      done(null, subscription);
    },
  });
  process.stdin.on("end", () => process.exit()).resume();
  net.createServer({ noDelay: true }, broker.handle).listen(port, "127.0.0.1", () => console.log("ready"));
}

main();
