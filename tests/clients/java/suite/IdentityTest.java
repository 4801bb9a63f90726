package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.numbers;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static fixture.Stomp.to;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.Stomp;
import javax.jms.Connection;
import javax.jms.InvalidClientIDException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Who holds a client ID, and which subscription a client ID and a name mean. */
class IdentityTest extends BrokerTest {
    @Test
    void clientIdInUseIsRefusedAndItsHolderNoticesNothing() throws Exception {
        Client holder = connectAs(clientId);
        MessageConsumer consumer = holder.durable(topic, "audit");

        JMSException refusal =
            assertThrows(InvalidClientIDException.class, () -> connectAs(clientId));
        mentions(refusal.getMessage(), clientId);
        holder.send(topic, "still here");
        receives(consumer, "still here");
    }

    @Test
    void refusedConnectionOwnsNothing() throws Exception {
        Client holder = connectAs(clientId);
        Connection closed = factory().createConnection();
        assertThrows(InvalidClientIDException.class, () -> closed.setClientID(clientId));
        closed.close();

        // Closing a refused connection freed nothing, and leaving one open claims nothing.
        assertThrows(InvalidClientIDException.class, () -> connectAs(clientId));
        holder.close();
        assertEquals(clientId, connectAs(clientId).connection.getClientID());
    }

    @Test
    void clientIdIsFreeAsSoonAsItsConnectionHasClosed() throws Exception {
        register(topic, "audit");
        connect().sendBatch(topic, numbers(1, 30));

        for (String body : numbers(1, 30)) {
            try (Client client = connectAs(clientId)) {
                receives(client.durable(topic, "audit"), body);
            }
        }
    }

    @Test
    @DiffersFromActiveMq("may not yet have noticed that the old socket closed")
    void clientIsNeverRefusedBecauseOfItsOwnClosedSocket() throws Exception {
        for (int round = 0; round < 300; round++) {
            try (Stomp client = stomp("client-id:" + clientId)) {
                client.request("SUBSCRIBE", "id:1", to(topic), "activemq.subscriptionName:audit");
            }
        }
    }

    @Test
    void clientIdsAreOneNamespaceAcrossProtocols() throws Exception {
        stomp("client-id:" + clientId);
        connectAs(unique + "-jms");

        assertThrows(InvalidClientIDException.class, () -> connectAs(clientId));
        try (Stomp second = new Stomp(broker().port())) {
            assertEquals("ERROR", second.tryConnect("client-id:" + unique + "-jms").command());
        }
    }

    @Test
    void subscriptionTakesOneConsumerAtATime() throws Exception {
        Client client = connectAs(clientId);
        MessageConsumer first = client.durable(topic, "audit");

        JMSException refusal =
            assertThrows(JMSException.class, () -> client.durable(topic, "audit"));
        mentions(refusal.getMessage(), "in use");
        client.send(topic, "once");
        receivesOnly(first, "once");
    }

    @Test
    @DiffersFromActiveMq("joins the two with a colon, so that they collide")
    void colonDoesNotMergeTwoIdentities() throws Exception {
        useOwnBroker();
        connectAs("a").durable(topic, "b:c").close();
        connectAs("a:b").durable(topic, "c").close();
        connect().send(topic, "for both");
        broker().crashAndRestart();

        receivesOnly(connectAs("a").durable(topic, "b:c"), "for both");
        receivesOnly(connectAs("a:b").durable(topic, "c"), "for both");
    }

    @Test
    void namesMayHoldAnyText() throws Exception {
        useOwnBroker();
        String name = "../Zoë's \"naïve\" 名前\\😀";
        ActiveMQTopic odd = new ActiveMQTopic("orders/Köln 東京😀");
        connectAs(name).durable(odd, name).close();
        connect().send(odd, "kept");
        broker().crashAndRestart();

        Message message = receives(connectAs(name).durable(odd, name), "kept");
        assertEquals(odd, message.getJMSDestination());
    }

    @Test
    void stompNamesTheSameSubscription() throws Exception {
        stompRegistersWith("activemq.subscriptionName");
    }

    @ParameterizedTest
    @ValueSource(strings = {"activemq.subcriptionName", "durable-subscription-name"})
    @DiffersFromActiveMq("silently makes a plain subscription")
    void otherSpellingsNameItToo(String header) throws Exception {
        stompRegistersWith(header);
    }

    @Test
    @DiffersFromActiveMq("takes the STOMP selector for a changed one, and discards the backlog")
    void durableWithASelectorKeepsItsBacklogAcrossProtocols() throws Exception {
        try (Client client = connectAs(clientId)) {
            client.durable(topic, "audit", "size > 1").close();
            client.send(topic, client.text("backlog", "size", 5));
        }

        Stomp resumed = stomp("client-id:" + clientId);
        resumed.request(
            "SUBSCRIBE", "id:1", to(topic), "activemq.subscriptionName:audit", "selector:size > 1");
        resumed.send("live", to(topic), "size:5");
        assertEquals("backlog", resumed.next().text());
        assertEquals("live", resumed.next().text());

        resumed.request("DISCONNECT");
        stomp().send("backlog again", to(topic), "size:5");
        receivesOnly(connectAs(clientId).durable(topic, "audit", "size > 1"), "backlog again");
    }

    @Test
    @DiffersFromActiveMq("accepts it, under a client ID that the client will never have again")
    void durableNeedsAClientId() throws Exception {
        mentions(
            stomp().refused("SUBSCRIBE", "id:1", to(topic), "activemq.subscriptionName:audit"),
            "client");
    }

    @Test
    void queuesHaveNoDurables() throws Exception {
        Stomp client = stomp("client-id:" + clientId);

        String reason =
            client.refused("SUBSCRIBE", "id:1", to(queue), "activemq.subscriptionName:audit");
        mentions(reason.toLowerCase(), "durabl");
    }

    private void stompRegistersWith(String header) throws Exception {
        Stomp client = stomp("client-id:" + clientId);
        client.request("SUBSCRIBE", "id:1", to(topic), header + ":audit");
        client.request("DISCONNECT");
        Client publisher = connect();
        publisher.send(topic, "backlog");

        MessageConsumer resumed = connectAs(clientId).durable(topic, "audit");
        publisher.send(topic, "live");
        receivesOnly(resumed, "backlog", "live");
    }
}
