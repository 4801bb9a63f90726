package suite;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Container;
import fixture.Expect;
import fixture.Relay;
import fixture.RestanteOnly;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageListener;
import javax.jms.Session;
import javax.jms.XAConnection;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/**
 * Whatever a failover client does while its socket is cut and the broker restarts, each confirmed
 * message ends up processed, pending or dead-lettered. RESTANTE_SEED repeats a run's choices.
 */
@RestanteOnly("ActiveMQ takes too long to restart so often")
class ConservationTest extends BrokerTest {
    private static final int MESSAGES = 400;

    private final long seed =
        Long.parseLong(System.getenv().getOrDefault("RESTANTE_SEED", "" + new Random().nextInt()));
    private final Random random = new Random(seed);
    private final Random failures = new Random(seed + 1);
    private final Set<String> accountedFor = ConcurrentHashMap.newKeySet();

    enum Mode {
        AUTO(Session.AUTO_ACKNOWLEDGE),
        OPTIMIZED(Session.AUTO_ACKNOWLEDGE),
        DUPS_OK(Session.DUPS_OK_ACKNOWLEDGE),
        CLIENT(Session.CLIENT_ACKNOWLEDGE),
        INDIVIDUAL(ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE),
        TRANSACTED(Session.SESSION_TRANSACTED),
        MESSAGE_DRIVEN_BEAN(Session.SESSION_TRANSACTED);

        final int session;

        Mode(int session) {
            this.session = session;
        }
    }

    @ParameterizedTest
    @EnumSource
    void nothingIsLostInOrderOfArrival(Mode mode) throws Exception {
        run(mode, false, false);
    }

    @ParameterizedTest
    @EnumSource(mode = EnumSource.Mode.EXCLUDE, names = "MESSAGE_DRIVEN_BEAN")
    void nothingIsLostWhereTheClientSortsByPriority(Mode mode) throws Exception {
        run(mode, true, false);
    }

    @ParameterizedTest
    @EnumSource(names = {"OPTIMIZED", "DUPS_OK", "CLIENT", "TRANSACTED"})
    void nothingIsLostFromADurable(Mode mode) throws Exception {
        run(mode, random.nextBoolean(), true);
    }

    private void run(Mode mode, boolean sorts, boolean isDurable) throws Exception {
        useOwnBroker();
        Relay relay = relay();
        String url = failover(relay.url());
        Client sender = connect(factoryFor(url), null);
        AutoCloseable application = mode == Mode.MESSAGE_DRIVEN_BEAN
            ? new Container(url, queue.getQueueName(), this::process)
            : listen(url, mode, sorts, isDurable);
        for (String body : Expect.numbers(1, MESSAGES)) {
            sender.sendWithPriority(isDurable ? topic : queue, body, random.nextInt(10));
            int fault = random.nextInt(120);
            switch (fault) {
                case 0 -> broker().crashAndRestart();
                case 1 -> broker().stopAndRestart();
                case 2, 3, 4, 5 -> relay.dropClients();
                default -> { }
            }
            // Repeats wait a moment after a reconnection, so with faults in quick succession the
            // application would get nothing.
            Thread.sleep(fault < 6 ? random.nextInt(300) : random.nextInt(4));
        }
        application.close();
        assertFalse(accountedFor.isEmpty(), "nothing was processed with RESTANTE_SEED=" + seed);
        sender.close();
        broker().crashAndRestart();
        rollBackPrepared();

        Client auditor = connectAs(clientId, "jms.redeliveryPolicy.maximumRedeliveries=-1");
        ActiveMQQueue rest = new ActiveMQQueue(queue.getQueueName() + ",ActiveMQ.DLQ");
        BlockingQueue<Message> left = new LinkedBlockingQueue<>();
        auditor.consumer(rest).setMessageListener(left::add);
        // A second listener would stop and start the session, which can leave its thread asleep.
        auditor.in(Session.AUTO_ACKNOWLEDGE).durable(topic, "audit").setMessageListener(left::add);
        Set<String> missing = new TreeSet<>(Expect.numbers(1, MESSAGES));
        missing.removeAll(accountedFor);
        while (!missing.isEmpty()) {
            Message message = left.poll(Expect.PATIENCE_MS / 3, TimeUnit.MILLISECONDS);
            if (message == null) {
                break;
            }
            missing.remove(Expect.body(message));
        }
        assertEquals(Set.of(), missing, "lost with RESTANTE_SEED=" + seed);
    }

    private Client listen(String url, Mode mode, boolean sorts, boolean isDurable)
            throws JMSException {
        ActiveMQConnectionFactory factory = factoryFor(url);
        factory.setMessagePrioritySupported(sorts);
        factory.setOptimizeAcknowledge(mode == Mode.OPTIMIZED);
        factory.getPrefetchPolicy().setAll(1 + random.nextInt(40));
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(1);
        factory.getRedeliveryPolicy().setRedeliveryDelay(1);
        factory.getRedeliveryPolicy().setMaximumRedeliveries(random.nextInt(3));
        Client client = connect(factory, clientId);
        int consumers = isDurable ? 1 : 1 + random.nextInt(2);
        for (int count = 0; count < consumers; count++) {
            Session session = client.in(mode.session).session();
            MessageListener listener =
                mode.session == Session.AUTO_ACKNOWLEDGE || mode == Mode.DUPS_OK
                ? this::process : message -> processAndSettle(message, mode, session);
            (isDurable ? client.durable(topic, "audit") : client.consumer(queue))
                .setMessageListener(listener);
        }
        return client;
    }

    private void processAndSettle(Message message, Mode mode, Session session) {
        try {
            try {
                process(message);
            } catch (IllegalStateException failure) {
                if (mode == Mode.TRANSACTED) {
                    session.rollback();
                } else if (mode == Mode.CLIENT) {
                    session.recover();
                }
                return;
            }
            if (mode == Mode.TRANSACTED && failures.nextInt(3) == 0) {
                session.commit();
            } else if (mode == Mode.INDIVIDUAL || failures.nextInt(3) == 0) {
                message.acknowledge();
            }
        } catch (JMSException connectionLost) {
            return;
        }
    }

    /** It is slow enough for the client to have some messages to sort. */
    private void process(Message message) {
        try {
            Thread.sleep(failures.nextInt(4));
            if (failures.nextInt(8) == 0) {
                throw new IllegalStateException("the listener fails");
            }
            accountedFor.add(Expect.body(message));
        } catch (JMSException | InterruptedException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private void rollBackPrepared() throws Exception {
        XAConnection connection =
            new ActiveMQXAConnectionFactory(broker().url()).createXAConnection();
        XAResource resource = connection.createXASession().getXAResource();
        for (Xid xid : resource.recover(XAResource.TMSTARTRSCAN)) {
            resource.rollback(xid);
        }
        connection.close();
    }
}
