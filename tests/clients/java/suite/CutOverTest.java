package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.ActiveMq;
import fixture.BrokerTest;
import fixture.Client;
import fixture.Restante;
import fixture.RestanteOnly;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.Test;

/** The two cut-overs of docs/migrating.md lose nothing and repeat nothing. */
@RestanteOnly("it runs both brokers")
class CutOverTest extends BrokerTest {
    @Test
    void allAtOnce() throws Exception {
        ActiveMq old = closeLater(new ActiveMq("""
            <persistenceAdapter><kahaDB directory="data/kahadb"/></persistenceAdapter>
            <destinations><queue physicalName="declared"/></destinations>"""));
        old.start();
        try (Client billing = connect(factoryFor(old.url()), "billing")) {
            MessageConsumer durable = billing.durable(topic, "all");
            billing.sendBatch(topic, numbers(1, 20));
            billing.sendBatch(queue, numbers(1, 20));
            receives(durable, numbers(1, 10));
        }
        old.stop();

        Path home = old.data().getParent();
        run(home, Restante.BINARY + "-tools", "convert", "activemq.xml");
        Restante ours = new Restante(
            Restante.Storage.DISK, Files.readString(home.resolve("restante.toml")));
        run(home, Restante.BINARY + "-tools", "import-kahadb", "data/kahadb", "" + ours.data());
        use(ours);
        Matcher http = Pattern.compile("for HTTP on (\\S+)").matcher(ours.log());
        assertTrue(http.find());
        run(home, Restante.BINARY, "admin", "--url", "http://" + http.group(1),
            "--script", "setup.ems");

        Client billing = connect(factoryFor(old.url()), "billing");
        billing.sendBatch(topic, numbers(21, 30));
        billing.sendBatch(queue, numbers(21, 30));
        receivesOnly(billing.durable(topic, "all"), numbers(11, 30));
        receivesOnly(billing.consumer(queue), numbers(1, 30));
    }

    @Test
    void oneApplicationAtATime() throws Exception {
        ActiveMq old = closeLater(new ActiveMq(""));
        old.start();
        Client publisher = connect(factoryFor(old.url()), null);
        List<Client> waiting = List.of(
            connect(factoryFor(old.url()), "billing"), connect(factoryFor(old.url()), "shipping"));
        for (Client subscriber : waiting) {
            subscriber.durable(topic, "all").close();
        }
        publisher.sendBatch(topic, numbers(1, 10));
        publisher.sendBatch(queue, numbers(1, 10));

        useOwnBroker("[[bridge]]\nname = 'old'\naddress = '%s'\nreceive = ['%s', '%s']"
            .formatted(old.url(), topic, queue));
        // The bridge subscribes to its queues last, so this shows that it is up.
        MessageConsumer worker = connect().consumer(queue);
        receives(worker, numbers(1, 10));
        // What the watcher has seen, the bridge has carried.
        MessageConsumer watcher = connect().consumer(topic);

        int sent = 10;
        for (Client subscriber : waiting) {
            publisher.sendBatch(topic, numbers(sent + 1, sent + 10));
            receives(watcher, numbers(sent + 1, sent + 10));
            sent += 10;
            MessageConsumer durable = subscriber.durable(topic, "all");
            receivesOnly(durable, numbers(1, sent));
            durable.close();
            subscriber.session().unsubscribe("all");
            try (Client moved = connectAs(subscriber.connection.getClientID())) {
                moved.durable(topic, "all");
            }
        }

        publisher.sendBatch(topic, numbers(31, 40));
        publisher.sendBatch(queue, numbers(11, 20));
        receives(watcher, numbers(31, 40));
        receives(worker, numbers(11, 20));
        old.stop();
        publisher = connect();
        publisher.sendBatch(topic, numbers(41, 50));
        publisher.sendBatch(queue, numbers(21, 30));
        receivesOnly(connectAs("billing").durable(topic, "all"), numbers(21, 50));
        receivesOnly(connectAs("shipping").durable(topic, "all"), numbers(31, 50));
        receivesOnly(worker, numbers(21, 30));
    }

    private static void run(Path directory, String... command) throws Exception {
        Process process = new ProcessBuilder(command)
            .directory(directory.toFile()).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, process.waitFor(), output);
    }
}
