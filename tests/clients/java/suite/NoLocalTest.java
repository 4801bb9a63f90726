package suite;

import static fixture.Expect.receivesOnly;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;

import fixture.BrokerTest;
import fixture.Client;
import fixture.DiffersFromActiveMq;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.Test;

/** Subscribers that do not want their own messages. */
class NoLocalTest extends BrokerTest {
    @Test
    void plainSubscriberSkipsItsOwnConnection() throws Exception {
        Client client = connect();
        MessageConsumer noLocal = client.session().createConsumer(topic, null, true);
        MessageConsumer ordinary = client.consumer(topic);
        client.in(AUTO_ACKNOWLEDGE).send(topic, "own");
        connect().send(topic, "foreign");

        receivesOnly(noLocal, "foreign");
        receivesOnly(ordinary, "own", "foreign");
    }

    @Test
    void durableSkipsItsOwnConnection() throws Exception {
        Client client = connectAs(clientId);
        MessageConsumer consumer = noLocalDurable(client);
        client.send(topic, "own");
        connect().send(topic, "foreign");

        receivesOnly(consumer, "foreign");
    }

    @Test
    @DiffersFromActiveMq("goes by the connection, not by the client ID")
    void durableSkipsEveryConnectionWithItsClientId() throws Exception {
        useOwnBroker();
        try (Client first = connectAs(clientId)) {
            noLocalDurable(first);
        }
        connectAs(clientId).send(topic, "own");
        connect().send(topic, "foreign");
        broker().crashAndRestart();

        receivesOnly(noLocalDurable(connectAs(clientId)), "foreign");
    }

    private MessageConsumer noLocalDurable(Client client) throws JMSException {
        return client.session().createDurableSubscriber(topic, "audit", null, true);
    }
}
