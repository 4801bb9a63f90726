package suite;

import static fixture.Expect.PATIENCE_MS;
import static fixture.Expect.QUIET_MS;
import static fixture.Expect.body;
import static fixture.Expect.numbers;
import static fixture.Expect.partition;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.shares;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import fixture.BrokerTest;
import fixture.Client;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.QueueBrowser;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** How a queue shares its messages among consumers. */
class QueueTest extends BrokerTest {
    private static final String PULL = "jms.prefetchPolicy.all=0";

    @Test
    void unconsumedMessagesSurviveACrash() throws Exception {
        useOwnBroker();
        try (Client client = connect()) {
            client.send(queue, numbers(1, 10));
            receives(client.consumer(queue), numbers(1, 4));
        }
        broker().crashAndRestart();

        receivesOnly(connect().consumer(queue), numbers(5, 10));
    }

    @Test
    void competingConsumersTakeTurns() throws Exception {
        MessageConsumer first = connect().consumer(queue);
        MessageConsumer second = connect().consumer(queue);
        connect().send(queue, numbers(1, 20));

        List<List<String>> shares = shares(20, first, second);
        partition(numbers(1, 20), shares);
        assertEquals(10, shares.get(0).size());
    }

    @Test
    void consumerHoldsNoMoreThanItsPrefetch() throws Exception {
        MessageConsumer slow = connect().consumer(queue("jobs?consumer.prefetchSize=3"));
        connect().send(queue, numbers(1, 10));

        receivesOnly(connect().consumer(queue), numbers(4, 10));
        receivesOnly(slow, numbers(1, 3));
    }

    @Test
    void consumerOfHigherPriorityIsServedFirst() throws Exception {
        MessageConsumer spare = connect().consumer(queue);
        MessageConsumer preferred = connect().consumer(queue("jobs?consumer.priority=5"));
        connect().send(queue, numbers(1, 6));

        receivesOnly(preferred, numbers(1, 6));
        receivesNothing(spare);
    }

    @Test
    void exclusiveConsumerGetsEverythingUntilTheStandbyTakesOver() throws Exception {
        ActiveMQQueue exclusive = queue("jobs?consumer.exclusive=true");
        MessageConsumer ordinary = connect().consumer(queue);
        MessageConsumer active = connect().consumer(exclusive);
        MessageConsumer standby = connect().consumer(exclusive);
        connect().send(queue, numbers(1, 10));

        receives(active, numbers(1, 6));
        receivesNothing(standby);
        active.close();
        receivesOnly(standby, numbers(7, 10));
        receivesNothing(ordinary);
    }

    @Test
    void groupStaysWithOneConsumerAndMovesWhenThatCloses() throws Exception {
        MessageConsumer first = connect().consumer(queue);
        MessageConsumer second = connect().consumer(queue);
        Client sender = connect();
        for (String group : List.of("a", "b", "b", "a", "a", "b")) {
            sender.send(queue, sender.text(group, "JMSXGroupID", group));
        }

        List<List<String>> shares = shares(6, first, second);
        assertEquals(Set.of(List.of("a", "a", "a"), List.of("b", "b", "b")), Set.copyOf(shares));
        String orphan = shares.get(0).get(0);
        first.close();
        sender.send(queue, sender.text("moved", "JMSXGroupID", orphan));
        receivesOnly(second, "moved");
    }

    @Test
    void negativeSequenceNumberEndsAGroup() throws Exception {
        Client client = connect();
        MessageConsumer owner = client.consumer(queue);
        client.send(queue, client.text("first", "JMSXGroupID", "a"));
        receives(owner, "first");
        MessageConsumer preferred = client.consumer(queue("jobs?consumer.priority=5"));
        Message last = client.text("last", "JMSXGroupID", "a");
        last.setIntProperty("JMSXGroupSeq", -1);
        client.send(queue, last);
        receives(owner, "last");

        client.send(queue, client.text("afresh", "JMSXGroupID", "a"));
        receives(preferred, "afresh");
    }

    @Test
    void prefetchZeroTakesOneMessageForEachReceive() throws Exception {
        MessageConsumer first = connect(PULL).consumer(queue);
        MessageConsumer second = connect(PULL).consumer(queue);
        connect().send(queue, numbers(1, 4));

        receives(second, "1");
        receives(first, "2");
        receives(first, "3");
        receives(second, "4");
    }

    @Test
    void pullThatFindsNothingEndsAndClaimsNothing() throws Exception {
        MessageConsumer puller = connect(PULL).consumer(queue);
        assertNull(puller.receiveNoWait());
        assertNull(puller.receive(50));

        Client other = connect();
        other.send(queue, "unclaimed");
        receives(other.consumer(queue), "unclaimed");
    }

    @Test
    void pullWithoutATimeoutWaitsForAMessage() throws Exception {
        MessageConsumer puller = connect(PULL).consumer(queue);
        FutureTask<Message> pull = new FutureTask<>(puller::receive);
        new Thread(pull).start();
        Thread.sleep(QUIET_MS);
        assertFalse(pull.isDone());

        connect().send(queue, "at last");
        assertEquals("at last", body(pull.get(PATIENCE_MS, TimeUnit.MILLISECONDS)));
    }

    @ParameterizedTest
    @ValueSource(ints = {CLIENT_ACKNOWLEDGE, SESSION_TRANSACTED})
    void pullWorksWhileEarlierMessagesAreUnacknowledged(int mode) throws Exception {
        register(topic, "audit");
        connect().send(topic, numbers(1, 3));
        connect().send(queue, numbers(1, 3));

        Client client = connectAs(clientId, PULL).in(mode);
        receivesOnly(client.consumer(queue), numbers(1, 3));
        receivesOnly(client.durable(topic, "audit"), numbers(1, 3));
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 10, 500})
    void browserShowsEverythingAndConsumesNothing(int prefetch) throws Exception {
        connect().sendBatch(queue, numbers(1, 50));

        Client client = connect("jms.prefetchPolicy.queueBrowserPrefetch=" + prefetch);
        assertEquals(numbers(1, 50), browse(client, null));
        for (Message message : receives(client.consumer(queue), numbers(1, 50))) {
            assertFalse(message.getJMSRedelivered());
        }
    }

    @Test
    void browserReachesTheEndOfALongQueue() throws Exception {
        connect().sendBatch(queue, numbers(1, 2000));

        assertEquals(numbers(1, 2000), browse(connect(), null));
    }

    @Test
    void browserAppliesItsSelector() throws Exception {
        Client client = connect();
        assertEquals(List.of(), browse(client, null));
        client.send(queue, client.text("small", "size", 1));
        client.send(queue, client.text("large", "size", 9));

        assertEquals(List.of("large"), browse(client, "size > 5"));
    }

    private List<String> browse(Client client, String selector) throws JMSException {
        QueueBrowser browser = client.session().createBrowser(queue, selector);
        List<String> bodies = new ArrayList<>();
        for (Object message : Collections.list((Enumeration<?>) browser.getEnumeration())) {
            bodies.add(body((Message) message));
        }
        browser.close();
        return bodies;
    }
}
