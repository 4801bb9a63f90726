package suite;

import static fixture.Expect.numbers;
import static fixture.Expect.partition;
import static fixture.Expect.receives;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.shares;
import static fixture.Stomp.to;
import static javax.jms.Session.AUTO_ACKNOWLEDGE;
import static javax.jms.Session.CLIENT_ACKNOWLEDGE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import fixture.BrokerTest;
import fixture.Client;
import fixture.RestanteOnly;
import fixture.Stomp;
import java.util.List;
import javax.jms.InvalidClientIDException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** WebLogic's client ID and sharing policies, for applications that know nothing of them. */
@RestanteOnly("the client_id_policy and sharing settings")
class SubscriptionPolicyTest extends BrokerTest {
    private static final String CONFIG = """
        [client."many-*"]
        client_id_policy = "unrestricted"

        [client."*-sharing"]
        sharing = "sharable"
        """;

    @BeforeEach
    void configure() throws Exception {
        useOwnBroker(CONFIG);
    }

    @Test
    void onlyAnUnrestrictedClientIdTakesManyConnections() throws Exception {
        MessageConsumer audit = connectAs("many-apps").durable(topic, "audit");
        MessageConsumer billing = connectAs("many-apps").durable(topic, "billing");
        connectAs("one-sharing").send(topic, "for both");

        receivesOnly(audit, "for both");
        receivesOnly(billing, "for both");
        assertThrows(InvalidClientIDException.class, () -> connectAs("one-sharing"));
    }

    @Test
    void exclusiveSubscriptionTakesOneConsumerAmongManyConnections() throws Exception {
        Client first = connectAs("many-apps");
        Client second = connectAs("many-apps");
        first.durable(topic, "audit");

        assertThrows(JMSException.class, () -> second.durable(topic, "audit"));
        first.close();
        second.send(topic, "handed over");
        receivesOnly(second.durable(topic, "audit"), "handed over");
    }

    @Test
    void policyIsPartOfASubscriptionsIdentity() throws Exception {
        register(topic, "audit");
        connect().send(topic, "1");
        Stomp unrestricted = stomp("client-id:" + clientId, "client-id-policy:unrestricted");
        unrestricted.request("SUBSCRIBE", "id:1", to(topic), "activemq.subscriptionName:audit");
        connect().send(topic, "2");

        assertEquals("2", unrestricted.next().text());
        receivesOnly(connectAs(clientId).durable(topic, "audit"), "1", "2");
    }

    @Test
    void instancesShareOneDurableAndEachMessageGoesToOne() throws Exception {
        MessageConsumer first = connectAs("many-sharing").durable(topic, "audit");
        MessageConsumer second = connectAs("many-sharing").durable(topic, "audit");
        connect().send(topic, numbers(1, 20));

        List<List<String>> shares = shares(20, first, second);
        partition(numbers(1, 20), shares);
        assertEquals(10, shares.get(0).size());
    }

    @Test
    void sessionsOfOneRestrictedConnectionMayShare() throws Exception {
        Client client = connectAs("one-sharing");
        MessageConsumer first = client.durable(topic, "audit");
        MessageConsumer second = client.in(AUTO_ACKNOWLEDGE).durable(topic, "audit");
        client.send(topic, numbers(1, 6));

        partition(numbers(1, 6), shares(6, first, second));
    }

    @Test
    void whatAnInstanceLeavesUnacknowledgedGoesToAnother() throws Exception {
        Client leaving = connectAs("many-sharing").in(CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = leaving.durable(topic, "audit");
        leaving.send(topic, "unfinished");
        receives(consumer, "unfinished");
        MessageConsumer staying = connectAs("many-sharing").durable(topic, "audit");
        leaving.close();

        assertTrue(receives(staying, "unfinished").getJMSRedelivered());
    }

    @Test
    void sharedBacklogSurvivesACrash() throws Exception {
        connectAs("many-sharing").durable(topic, "audit").close();
        connect().sendBatch(topic, numbers(1, 20));
        broker().crashAndRestart();

        String pull = "jms.prefetchPolicy.all=0";
        MessageConsumer first = connectAs("many-sharing", pull).durable(topic, "audit");
        MessageConsumer second = connectAs("many-sharing", pull).durable(topic, "audit");
        receives(first, numbers(1, 10));
        receivesOnly(second, numbers(11, 20));
    }

    @Test
    void subscriptionInUseCanBeNeitherRedefinedNorDeleted() throws Exception {
        MessageConsumer consumer = connectAs("many-sharing").durable(topic, "audit");
        Client other = connectAs("many-sharing");

        assertThrows(JMSException.class, () -> other.durable(topic, "audit", "size > 1"));
        assertThrows(JMSException.class, () -> other.durable(topic("other"), "audit"));
        assertThrows(JMSException.class, () -> other.session().unsubscribe("audit"));
        other.send(topic, "unharmed");
        receivesOnly(consumer, "unharmed");
    }
}
