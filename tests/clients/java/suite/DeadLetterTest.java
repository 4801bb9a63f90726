package suite;

import static fixture.Expect.mentions;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.waitPast;
import static fixture.Stomp.to;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static javax.jms.Session.SESSION_TRANSACTED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import fixture.Relay;
import fixture.RestanteOnly;
import fixture.Stomp;
import java.util.List;
import javax.jms.DeliveryMode;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.junit.jupiter.api.Test;

/** What becomes of a message that its consumer cannot handle. */
class DeadLetterTest extends BrokerTest {
    private static final Queue DEAD_LETTERS = new ActiveMQQueue("ActiveMQ.DLQ");
    private static final String NO_RETRY = "jms.redeliveryPolicy.maximumRedeliveries=0";

    @Test
    void messageIsDeadLetteredAfterTheClientsRetries() throws Exception {
        useOwnBroker();
        Client client = connect("jms.redeliveryPolicy.maximumRedeliveries=2",
            "jms.redeliveryPolicy.initialRedeliveryDelay=0");
        Message sent = client.text("bad", "customer", 42);
        client.session().createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 4, 3_600_000);
        client.send(queue, "good");
        MessageConsumer consumer = client.in(SESSION_TRANSACTED).consumer(queue);
        for (int count = 1; count <= 3; count++) {
            assertEquals(count, receives(consumer, "bad").getIntProperty("JMSXDeliveryCount"));
            client.session().rollback();
        }
        receivesOnly(consumer, "good");

        Message letter = receivesOnly(connect().consumer(DEAD_LETTERS), "bad").get(0);
        assertEquals(sent.getJMSMessageID(), letter.getJMSMessageID());
        assertEquals(DEAD_LETTERS, letter.getJMSDestination());
        assertEquals(queue, ((ActiveMQMessage) letter).getOriginalDestination());
        assertEquals(42, letter.getObjectProperty("customer"));
        assertEquals(0, letter.getJMSExpiration());
        assertEquals(sent.getJMSExpiration(), letter.getLongProperty("originalExpiration"));
        assertFalse(letter.getJMSRedelivered());
        mentions(letter.getStringProperty("dlqDeliveryFailureCause"), "exceeds redelivery policy");
    }

    @Test
    void deadLetterLeavesItsSubscriptionForGood() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().send(topic, "bad", "good");
        poison("audit", "bad");
        broker().stopAndRestart();

        Client client = connectAs(clientId);
        receivesOnly(client.durable(topic, "audit"), "good");
        receivesOnly(client.consumer(DEAD_LETTERS), "bad");
    }

    @Test
    @DiffersFromActiveMq("names no subscription, and drops the second dead letter as a duplicate")
    void eachSubscriptionGetsADeadLetterThatNamesIt() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        register(topic, "billing");
        connect().send(topic, "bad");
        poison("audit", "bad");
        poison("billing", "bad");
        broker().crashAndRestart();

        // A failover client would hide a second message that had the same identity.
        Client operator = connect(factoryFor(failover(broker().url())), null);
        MessageConsumer letters = operator.consumer(DEAD_LETTERS);
        for (String subscription : List.of("audit", "billing")) {
            Message letter = receives(letters, "bad");
            assertEquals(subscription, letter.getStringProperty("RestanteSubscription"));
            assertEquals(clientId, letter.getStringProperty("RestanteClientId"));
            assertEquals(topic, ((ActiveMQMessage) letter).getOriginalDestination());
        }
        receivesNothing(letters);
    }

    @Test
    @DiffersFromActiveMq("drops it")
    void nonPersistentMessageIsDeadLetteredToo() throws Exception {
        useOwnBroker();
        register(topic, "audit");
        connect().sendNonPersistent(topic, "bad");
        poison("audit", "bad");
        connect().send(DEAD_LETTERS, "end");

        receivesOnly(connect().consumer(DEAD_LETTERS), "bad", "end");
    }

    @Test
    void stompNackDeadLettersOneMessage() throws Exception {
        useOwnBroker();
        connect().send(queue, "good", "bad");
        Stomp client = stomp();
        client.request("SUBSCRIBE", "id:1", to(queue), "ack:client-individual");
        client.next();
        client.request("NACK", "id:" + client.next().header("ack"));
        client.close();

        receivesOnly(connect().consumer(DEAD_LETTERS), "bad");
        receivesOnly(connect().consumer(queue), "good");
    }

    @Test
    @RestanteOnly("the max_deliveries setting")
    void deliveryLimitStopsAMessageThatKeepsCrashingItsConsumer() throws Exception {
        useOwnBroker("[queue.\">\"]\nmax_deliveries = 3");
        connect().send(queue, "fatal", "harmless");
        Relay relay = relay();
        for (int count = 1; count <= 3; count++) {
            Client client = connect(factoryFor(relay.url(), "jms.prefetchPolicy.all=0"), null);
            Message message = receives(client.in(CLIENT_ACKNOWLEDGE).consumer(queue), "fatal");
            assertEquals(count, message.getIntProperty("JMSXDeliveryCount"));
            relay.dropClients();
            // Once the client ID is free, the broker has taken the message back.
            connectAs(client.connection.getClientID()).close();
        }

        receivesOnly(connect().consumer(queue), "harmless");
        Message letter = receivesOnly(connect().consumer(DEAD_LETTERS), "fatal").get(0);
        mentions(letter.getStringProperty("dlqDeliveryFailureCause"), "3");
    }

    @Test
    @DiffersFromActiveMq("dead-letters it")
    void expiredMessageIsDiscarded() throws Exception {
        useOwnBroker();
        letAMessageExpire();

        receivesNothing(connect().consumer(DEAD_LETTERS));
    }

    @Test
    @RestanteOnly("the on_expiry setting")
    void expiredMessageIsDeadLetteredWhereTheDestinationSaysSo() throws Exception {
        useOwnBroker("[queue.\">\"]\non_expiry = \"dead_letter\"");
        long expiration = letAMessageExpire();

        Message letter = receivesOnly(connect().consumer(DEAD_LETTERS), "brief").get(0);
        assertEquals(expiration, letter.getLongProperty("originalExpiration"));
        mentions(letter.getStringProperty("dlqDeliveryFailureCause"), "xpired");
    }

    private long letAMessageExpire() throws Exception {
        Client client = connect();
        long expiration = client.sendExpiring(queue, "brief", 1000);
        client.send(queue, "lasting");
        waitPast(expiration);
        receivesOnly(client.consumer(queue), "lasting");
        return expiration;
    }

    private void poison(String subscription, String body) throws Exception {
        try (Client client = connectAs(clientId, NO_RETRY).in(SESSION_TRANSACTED)) {
            receives(client.durable(topic, subscription), body);
            client.session().rollback();
        }
    }
}
