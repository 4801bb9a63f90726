package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.junit.jupiter.api.Test;

/** The ways a durable subscription ends: by being deleted, or by being redefined. */
class UnsubscribeTest extends BrokerTest {
    @Test
    void unsubscribeDiscardsTheBacklogForGood() throws Exception {
        useOwnBroker();
        register(topic, "deleted");
        register(topic, "kept");
        connect().send(topic, "old");
        connectAs(clientId).session().unsubscribe("deleted");
        broker().crashAndRestart();
        connect().send(topic, "new");

        Client client = connectAs(clientId);
        receivesNothing(client.durable(topic, "deleted"));
        receivesOnly(client.durable(topic, "kept"), "old", "new");
    }

    @Test
    void unknownSubscriptionCannotBeDeleted() throws Exception {
        register(topic, "audit");
        Session stranger = connectAs(unique + "-stranger").session();

        assertThrows(InvalidDestinationException.class, () -> stranger.unsubscribe("audit"));
    }

    @Test
    void activeSubscriptionCanBeDeletedOnlyOnceItsConsumerCloses() throws Exception {
        Client client = connectAs(clientId);
        MessageConsumer consumer = client.durable(topic, "audit");

        JMSException refusal =
            assertThrows(JMSException.class, () -> client.session().unsubscribe("audit"));
        mentions(refusal.getMessage(), "in use");
        client.send(topic, "still here");
        receives(consumer, "still here");

        consumer.close();
        client.session().unsubscribe("audit");
        assertThrows(
            InvalidDestinationException.class, () -> client.session().unsubscribe("audit"));
    }

    @Test
    void anotherTopicResetsTheSubscription() throws Exception {
        register(topic, "audit");
        Client client = connectAs(clientId);
        client.send(topic, "old");

        MessageConsumer moved = client.durable(topic("other"), "audit");
        client.send(topic, "old topic");
        client.send(topic("other"), "new topic");
        receivesOnly(moved, "new topic");
    }

    @Test
    void anotherSelectorResetsTheSubscription() throws Exception {
        Client client = connectAs(clientId);
        client.durable(topic, "audit", "size > 1").close();
        client.send(topic, client.text("old", "size", 5));

        MessageConsumer changed = client.durable(topic, "audit", "size > 2");
        client.send(topic, client.text("too small", "size", 2));
        client.send(topic, client.text("new", "size", 5));
        receivesOnly(changed, "new");
    }

    @Test
    void anotherNoLocalResetsTheSubscription() throws Exception {
        register(topic, "audit");
        Client publisher = connect();
        publisher.send(topic, "old");

        MessageConsumer changed =
            connectAs(clientId).session().createDurableSubscriber(topic, "audit", null, true);
        publisher.send(topic, "new");
        receivesOnly(changed, "new");
    }

    @Test
    void emptySelectorIsTheSameAsNone() throws Exception {
        register(topic, "audit");
        connect().send(topic, "kept");

        receivesOnly(connectAs(clientId).durable(topic, "audit", ""), "kept");
    }

    @Test
    @DiffersFromActiveMq("discards the backlog without a word")
    void resetIsLoggedWithHowMuchItDiscarded() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 137));
        register(topic("other"), "audit");

        String log = broker().log();
        assertTrue(log.lines().anyMatch(line -> line.matches("(?=.*WARN)(?=.*audit).* 137 .*")));
    }
}
