package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.waitPast;
import static org.junit.jupiter.api.Assertions.assertEquals;

import fixture.BrokerTest;
import fixture.Client;
import fixture.Restante;
import fixture.RestanteOnly;
import java.util.Collections;
import java.util.List;
import javax.jms.DeliveryMode;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.Test;

/** What a durable subscription keeps while its application is away. */
class DurableTest extends BrokerTest {
    /** Without this the client would hide an expired message that the broker delivered. */
    private static final String SHOW_EXPIRED = "jms.consumerExpiryCheckEnabled=false";

    @Test
    void plainSubscriberMissesWhatWasPublishedWhileItWasAway() throws Exception {
        Client publisher = connect();
        try (Client client = connect()) {
            MessageConsumer consumer = client.consumer(topic);
            publisher.send(topic, numbers(1, 5));
            receives(consumer, numbers(1, 5));
        }
        publisher.send(topic, numbers(6, 10));

        MessageConsumer returned = connect().consumer(topic);
        publisher.send(topic, "live");
        receivesOnly(returned, "live");
    }

    @Test
    void durableResumesAfterTheFifthAndThenGetsLiveTraffic() throws Exception {
        Client publisher = connect();
        try (Client client = connectAs(clientId)) {
            MessageConsumer consumer = client.durable(topic, "audit");
            publisher.send(topic, numbers(1, 7));
            receives(consumer, numbers(1, 5));
        }
        publisher.send(topic, numbers(8, 10));

        MessageConsumer returned = connectAs(clientId).durable(topic, "audit");
        publisher.send(topic, "live");
        receives(returned, numbers(6, 10));
        receivesOnly(returned, "live");
    }

    @Test
    void stoppedListenerCatchesUpWhileTheOtherCarriesOn() throws Exception {
        Client publisher = connect();
        MessageConsumer running = connectAs(unique + "-other").durable(topic, "audit");
        try (Client client = connectAs(clientId)) {
            MessageConsumer stopping = client.durable(topic, "audit");
            publisher.send(topic, numbers(1, 5));
            receives(running, numbers(1, 5));
            receives(stopping, numbers(1, 5));
        }
        publisher.send(topic, numbers(6, 10));

        receivesOnly(running, numbers(6, 10));
        receivesOnly(connectAs(clientId).durable(topic, "audit"), numbers(6, 10));
    }

    @Test
    void subscriptionStartsWhenItIsRegistered() throws Exception {
        Client publisher = connect();
        register(topic, "early");
        publisher.send(topic, "before");
        register(topic, "late");
        publisher.send(topic, "after");

        Client client = connectAs(clientId);
        receivesOnly(client.durable(topic, "late"), "after");
        receivesOnly(client.durable(topic, "early"), "before", "after");
    }

    @Test
    void emptySubscriptionSurvivesACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        broker().crashAndRestart();

        connect().send(topic, "first");
        receivesOnly(connectAs(clientId).durable(topic, "audit"), "first");
    }

    @Test
    void backlogSurvivesAStopAndACrash() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, numbers(1, 5));
        broker().stopAndRestart();
        connect().send(topic, numbers(6, 10));
        broker().crashAndRestart();

        receivesOnly(connectAs(clientId).durable(topic, "audit"), numbers(1, 10));
    }

    @Test
    @RestanteOnly("--memory")
    void withoutAStoreTheBacklogLastsUntilARestart() throws Exception {
        use(new Restante(Restante.Storage.MEMORY, ""));
        register(topic, "audit");
        connect().send(topic, "kept");
        try (Client client = connectAs(clientId)) {
            receivesOnly(client.durable(topic, "audit"), "kept");
        }
        connect().send(topic, "lost");
        broker().stopAndRestart();

        receivesNothing(connectAs(clientId).durable(topic, "audit"));
    }

    @Test
    void messageThatExpiresWhileItsSubscriberIsAwayIsNotDelivered() throws Exception {
        register(topic, "audit");
        Client publisher = connect();
        publisher.send(topic, "for ever");
        long expiration = publisher.sendExpiring(topic, "brief", 300);
        publisher.sendExpiring(topic, "an hour", 3_600_000);
        waitPast(expiration);

        Client client = connectAs(clientId, SHOW_EXPIRED);
        receivesOnly(client.durable(topic, "audit"), "for ever", "an hour");
    }

    @Test
    void messageThatExpiresWhileTheBrokerIsDownIsNotDelivered() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        Client publisher = connect();
        long expiration = publisher.sendExpiring(topic, "brief", 500);
        publisher.send(topic, "for ever");
        broker().kill();
        waitPast(expiration);
        broker().start();

        receivesOnly(connectAs(clientId, SHOW_EXPIRED).durable(topic, "audit"), "for ever");
    }

    @Test
    void messageThatExpiresInThePrefetchBufferMakesRoomForTheNext() throws Exception {
        MessageConsumer consumer =
            connectAs(clientId, "jms.prefetchPolicy.all=1").durable(topic, "audit");
        Client publisher = connect();
        long expiration = publisher.sendExpiring(topic, "brief", 300);
        publisher.send(topic, "for ever");
        waitPast(expiration);

        receivesOnly(consumer, "for ever");
    }

    @Test
    void nonPersistentMessageWaitsForAnOfflineDurable() throws Exception {
        register(topic, "audit");
        connect("jms.alwaysSyncSend=true").sendNonPersistent(topic, "fleeting");

        Message message = receives(connectAs(clientId).durable(topic, "audit"), "fleeting");
        assertEquals(DeliveryMode.NON_PERSISTENT, message.getJMSDeliveryMode());
    }

    @Test
    void fewMessagesOwedAmongManySettledOnesSurviveCrashes() throws Exception {
        useOwnBroker();
        connectAs(clientId).durable(topic, "rare", "rare").close();
        String bulk = "x".repeat(500_000);
        for (int crash = 0; crash < 2; crash++) {
            Client busy = connectAs(unique + "-busy");
            MessageConsumer everything = busy.durable(topic, "all");
            for (String body : numbers(crash * 20 + 1, crash * 20 + 20)) {
                busy.send(topic, Collections.nCopies(8, bulk));
                busy.send(topic, busy.text(body, "rare", true));
                receives(everything, Collections.nCopies(8, bulk));
                receives(everything, body);
            }
            busy.close();
            broker().crashAndRestart();
        }

        receivesOnly(connectAs(clientId).durable(topic, "rare", "rare"), numbers(1, 40));
    }

    @Test
    void stalledSubscribersHoldUpNobodyAndLoseNothing() throws Exception {
        String padding = "x".repeat(16_384);
        List<String> bodies = numbers(1, 500).stream().map(number -> number + padding).toList();
        Client stalled = connectAs(clientId, "jms.prefetchPolicy.all=10");
        MessageConsumer stalledDurable = stalled.durable(topic, "audit");
        MessageConsumer stalledPlain = stalled.consumer(topic);
        MessageConsumer healthy = connect().consumer(topic);
        connect().send(topic, bodies);

        receivesOnly(healthy, bodies);
        receivesOnly(stalledDurable, bodies);
        receivesOnly(stalledPlain, bodies);
    }
}
