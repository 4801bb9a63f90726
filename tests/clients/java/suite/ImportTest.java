package suite;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.ActiveMq;
import fixture.Broker;
import fixture.BrokerTest;
import fixture.Client;
import fixture.Expect;
import fixture.Restante;
import fixture.RestanteOnly;
import java.io.RandomAccessFile;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.XATransactionId;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What ActiveMQ delivers after a restart, Restante delivers after an import of its store. */
@RestanteOnly("it runs both brokers")
class ImportTest extends BrokerTest {
    private static final String KAHADB = "<kahaDB %s journalMaxFileLength=\"32kb\""
            + " checkpointInterval=\"200\" cleanupInterval=\"200\" compactAcksAfterNoGC=\"1\""
            + " compactAcksIgnoresStoreGrowth=\"true\"/>";
    private static final String ONE_STORE = KAHADB.formatted("directory=\"data/kahadb\"");
    private static final String MANY_STORES = "<mKahaDB directory=\"data/kahadb\">"
            + "<filteredPersistenceAdapters><filteredKahaDB perDestination=\"true\">"
            + "<persistenceAdapter>" + KAHADB.formatted("") + "</persistenceAdapter>"
            + "</filteredKahaDB></filteredPersistenceAdapters></mKahaDB>";
    private static final String PRIORITIES = "<destinationPolicy><policyMap><policyEntries>"
            + "<policyEntry queue=\"urgent\" prioritizedMessages=\"true\"/>"
            + "</policyEntries></policyMap></destinationPolicy>";
    private static final List<String> QUEUES = List.of("jobs", "urgent", "ActiveMQ.DLQ", "later");
    private static final List<String> DURABLES = List.of("all", "even", "wild", "late");
    private static final int STEPS = 400;

    private int sent;

    @ParameterizedTest
    @CsvSource({"1,false,true", "2,false,false", "3,true,true"})
    void bothBrokersDeliverTheSame(long seed, boolean hasManyStores, boolean isKilled)
            throws Exception {
        try (ActiveMq old = activeMq(hasManyStores ? MANY_STORES : ONE_STORE);
                Restante ours = new Restante(Restante.Storage.DISK, "")) {
            old.start();
            work(old, new Random(seed));
            long due = schedule(old);
            prepare(old);
            Connection uncommitted = connect(old);
            send(uncommitted.createSession(true, 0), new ActiveMQQueue("jobs"), 4);
            if (isKilled) {
                old.kill();
            } else {
                old.stop();
            }
            assertTrue(importInto(ours, old, 0).contains("The store is ready"));
            ours.start();
            old.start();
            Thread.sleep(Math.max(0, due - System.currentTimeMillis()));
            Map<String, List<String>> expected = drain(old);
            assertEquals(1, expected.get("later").size());
            assertFalse(expected.get("even").isEmpty());
            assertEquals(expected, drain(ours), "seed " + seed);
        }
    }

    @Test
    void runningBrokerAndDamageAreRefusedAndLeaveNoStore() throws Exception {
        try (ActiveMq old = activeMq(ONE_STORE);
                Restante ours = new Restante(Restante.Storage.DISK, "")) {
            old.start();
            Connection connection = connect(old);
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            for (int count = 0; count < 5; count++) {
                send(session, new ActiveMQQueue("jobs"), 4);
            }
            connection.close();
            assertTrue(importInto(ours, old, 1).contains("still running"));
            old.stop();
            Path journal = old.data().resolve("kahadb/db-1.log");
            try (RandomAccessFile file = new RandomAccessFile(journal.toFile(), "rw")) {
                file.seek(1000);
                file.writeLong(-1);
            }
            assertTrue(importInto(ours, old, 1).contains("db-1.log, offset "));
            assertFalse(Files.exists(ours.data()));
        }
    }

    @Test
    void messagesStillExpire() throws Exception {
        try (ActiveMq old = activeMq(ONE_STORE);
                Restante ours = new Restante(Restante.Storage.DISK, "")) {
            old.start();
            Client sender = connect(factoryFor(old.url()), null);
            long expiry = sender.sendExpiring(queue, "brief", 3000);
            sender.send(queue, "lasting");
            sender.close();
            old.stop();
            importInto(ours, old, 0);
            Expect.waitPast(expiry);
            ours.start();

            // Left to itself, the client would drop an expired message too.
            String option = "jms.consumerExpiryCheckEnabled=false";
            try (Client receiver = connect(factoryFor(ours.url(), option), null)) {
                Expect.receivesOnly(receiver.consumer(queue), "lasting");
            }
        }
    }

    private static ActiveMq activeMq(String store) throws Exception {
        return new ActiveMq(PRIORITIES + "<persistenceAdapter>" + store + "</persistenceAdapter>");
    }

    private static String importInto(Broker ours, Broker old, int status) throws Exception {
        Process process = new ProcessBuilder(Restante.BINARY + "-tools", "import-kahadb",
                old.data().resolve("kahadb").toString(), ours.data().toString())
                .redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertEquals(status, process.waitFor(), output);
        return output;
    }

    private static Connection connect(Broker broker) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(broker.url()
                + "?jms.prefetchPolicy.queuePrefetch=0&jms.redeliveryPolicy.maximumRedeliveries=1"
                + "&jms.redeliveryPolicy.initialRedeliveryDelay=0").createConnection();
        connection.setClientID("app");
        connection.start();
        return connection;
    }

    private void send(Session session, Destination to, int priority) throws JMSException {
        Message message = session.createTextMessage(++sent + " " + "x".repeat(500));
        message.setIntProperty("parity", sent % 2);
        session.createProducer(to).send(message, DeliveryMode.PERSISTENT, priority, 0);
    }

    private static MessageConsumer open(Session session, String name) throws JMSException {
        if (QUEUES.contains(name)) {
            return session.createConsumer(new ActiveMQQueue(name));
        }
        ActiveMQTopic topic = new ActiveMQTopic(name.equals("wild") ? "news.>" : "news.a");
        String selector = name.equals("even") ? "parity = 0" : null;
        return session.createDurableSubscriber(topic, name, selector, false);
    }

    private void work(Broker broker, Random random) throws JMSException {
        List<Destination> targets = List.of(new ActiveMQQueue("jobs"), new ActiveMQQueue("urgent"),
                new ActiveMQTopic("news.a"), new ActiveMQTopic("news.b"));
        List<String> sources = List.of("jobs", "urgent", "all", "wild");
        Connection connection = connect(broker);
        Session direct = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        for (String name : List.of("all", "even", "wild", "gone")) {
            open(direct, name).close();
        }
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS / 2) {
                open(direct, "late").close();
                direct.unsubscribe("gone");
            }
            boolean isTransacted = random.nextBoolean();
            Session session = connection.createSession(isTransacted, Session.AUTO_ACKNOWLEDGE);
            for (int count = random.nextInt(3); count > 0; count--) {
                send(session, targets.get(random.nextInt(4)), random.nextInt(10));
            }
            open(session, sources.get(random.nextInt(4))).receive(20);
            if (isTransacted && random.nextInt(4) > 0) {
                session.commit();
            } else if (isTransacted) {
                session.rollback();
            }
            session.close();
        }
        connection.close();
    }

    private static long schedule(Broker broker) throws JMSException {
        Connection connection = connect(broker);
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Message message = session.createTextMessage("scheduled ");
        message.setLongProperty("AMQ_SCHEDULED_DELAY", 4000);
        session.createProducer(new ActiveMQQueue("later")).send(message);
        connection.close();
        return System.currentTimeMillis() + 5000;
    }

    private void prepare(Broker broker) throws Exception {
        XAConnection connection =
                new ActiveMQXAConnectionFactory(broker.url()).createXAConnection();
        connection.start();
        XASession session = connection.createXASession();
        XATransactionId xid = new XATransactionId();
        xid.setGlobalTransactionId("order".getBytes(UTF_8));
        xid.setBranchQualifier("1".getBytes(UTF_8));
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        assertTrue(open(session, "jobs").receive(Expect.PATIENCE_MS) != null);
        send(session, new ActiveMQTopic("news.a"), 4);
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        session.getXAResource().prepare(xid);
        connection.close();
    }

    /** Commits what is prepared, and then consumes everything. */
    private static Map<String, List<String>> drain(Broker broker) throws Exception {
        XAConnection manager =
                new ActiveMQXAConnectionFactory(broker.url()).createXAConnection();
        XAResource resource = manager.createXASession().getXAResource();
        Xid[] prepared = resource.recover(XAResource.TMSTARTRSCAN);
        assertEquals(1, prepared.length);
        resource.commit(prepared[0], false);
        manager.close();
        Map<String, List<String>> all = new TreeMap<>();
        Connection connection = new ActiveMQConnectionFactory(broker.url()
                + "?jms.redeliveryPolicy.maximumRedeliveries=-1").createConnection();
        connection.setClientID("app");
        connection.start();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Map<String, MessageConsumer> consumers = new TreeMap<>();
        for (List<String> names : List.of(QUEUES, DURABLES, List.of("gone"))) {
            for (String name : names) {
                consumers.put(name, open(session, name));
            }
        }
        for (Map.Entry<String, MessageConsumer> entry : consumers.entrySet()) {
            List<String> seen = new ArrayList<>();
            MessageConsumer consumer = entry.getValue();
            for (Message next = consumer.receive(500); next != null; next = consumer.receive(500)) {
                seen.add(next.getJMSDestination() + " "
                        + ((TextMessage) next).getText().split(" ")[0] + " "
                        + (entry.getKey().equals("later") ? "" : next.getJMSMessageID()));
            }
            // ActiveMQ keeps no order between the topics of one durable.
            seen.sort(Comparator.comparing(line -> line.split(" ")[0]));
            all.put(entry.getKey(), seen);
        }
        connection.close();
        return all;
    }
}
