package suite;

import static fixture.Expect.body;
import static fixture.Expect.numbers;
import static fixture.Expect.partition;
import static fixture.Expect.receives;
import static fixture.Expect.receivesNothing;
import static fixture.Expect.receivesOnly;
import static fixture.Expect.shares;
import static org.junit.jupiter.api.Assertions.assertEquals;

import fixture.BrokerTest;
import fixture.Client;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Wildcards, composites and virtual topics. */
class DestinationTest extends BrokerTest {
    private final ActiveMQTopic virtual = new ActiveMQTopic("VirtualTopic." + unique);

    @Test
    void queueAndTopicOfOneNameAreSeparate() throws Exception {
        Client client = connect();
        MessageConsumer subscriber = client.consumer(topic("same"));
        client.send(queue("same"), "queued");
        client.send(topic("SAME"), "other case");
        client.send(topic("same"), "published");

        receivesOnly(subscriber, "published");
        receivesOnly(client.consumer(queue("same")), "queued");
    }

    @ParameterizedTest
    @CsvSource({"a.*, a.b a.c", "a.>, a a.b a.c a.b.c", "*.b, a.b x.b", "a.*.c, a.b.c", "*, a ab"})
    void wildcardMatchesWholeSegments(String pattern, String matches) throws Exception {
        Client client = connect();
        MessageConsumer consumer = client.consumer(topic(pattern));
        for (String name : List.of("a", "ab", "a.b", "a.c", "x.b", "a.b.c")) {
            client.send(topic(name), name);
        }

        for (Message message : receivesOnly(consumer, matches.split(" "))) {
            assertEquals(topic(body(message)), message.getJMSDestination());
        }
    }

    @Test
    void wildcardDrainsOldAndNewQueues() throws Exception {
        Client client = connect();
        client.send(queue("in.old"), "old");
        MessageConsumer consumer = client.consumer(queue("in.*"));
        receives(consumer, "old");
        client.send(queue("out.new"), "elsewhere");
        client.send(queue("in.new"), "new");

        receivesOnly(consumer, "new");
    }

    @Test
    void wildcardDurableCoversTopicsCreatedWhileItWasAway() throws Exception {
        useOwnBroker();
        register(topic("in.>"), "audit");
        connect().send(topic("in.first"), "1");
        broker().crashAndRestart();
        connect().send(topic("in.second"), "2");

        partition(numbers(1, 2), shares(2, connectAs(clientId).durable(topic("in.>"), "audit")));
    }

    @Test
    void compositeSendReachesEachMember() throws Exception {
        Client client = connect();
        MessageConsumer subscriber = client.consumer(topic);
        Message sent = client.text("to all");
        client.send(composite(queue("a"), queue("b"), topic), sent);

        Message copy = receivesOnly(client.consumer(queue("a")), "to all").get(0);
        assertEquals(queue("a"), copy.getJMSDestination());
        assertEquals(sent.getJMSMessageID(), copy.getJMSMessageID());
        receivesOnly(client.consumer(queue("b")), "to all");
        receivesOnly(subscriber, "to all");
    }

    @Test
    void compositeConsumerReadsEachMember() throws Exception {
        Client client = connect();
        MessageConsumer queues = client.consumer(composite(queue("a"), queue("b")));
        MessageConsumer topics = client.consumer(composite(topic("a"), topic("b")));
        for (String name : List.of("a", "b", "c")) {
            client.send(queue(name), name);
            client.send(topic(name), name);
        }

        partition(List.of("a", "b"), shares(2, queues));
        receivesOnly(topics, "a", "b");
    }

    @Test
    void copiesWithOneMessageIdAreAcknowledgedSeparately() throws Exception {
        ActiveMQDestination both = composite(queue("a"), queue("b"));
        connect().send(both, "twin");
        try (Client client = connect()) {
            receivesOnly(client.consumer(both), "twin", "twin");
        }

        receivesNothing(connect().consumer(both));
    }

    @Test
    void durableMaySpanSeveralTopics() throws Exception {
        ActiveMQTopic both = (ActiveMQTopic) composite(topic("a"), topic("b"));
        register(both, "audit");
        Client client = connectAs(clientId);
        client.send(topic("a"), "1");
        client.send(topic("b"), "2");

        partition(numbers(1, 2), shares(2, client.durable(both, "audit")));
    }

    @Test
    void virtualTopicFeedsEachGroupsQueueAndItsOwnSubscribers() throws Exception {
        Client client = connect();
        MessageConsumer subscriber = client.consumer(virtual);
        MessageConsumer shipping = client.consumer(group("shipping"));
        MessageConsumer billing = client.consumer(group("billing"));
        MessageConsumer moreBilling = connect().consumer(group("billing"));
        client.send(virtual, numbers(1, 10));

        receivesOnly(subscriber, numbers(1, 10));
        ActiveMQMessage copy = (ActiveMQMessage) receivesOnly(shipping, numbers(1, 10)).get(0);
        assertEquals(group("shipping"), copy.getJMSDestination());
        assertEquals(virtual, copy.getOriginalDestination());
        partition(numbers(1, 10), shares(10, billing, moreBilling));
    }

    @Test
    void groupTakesManyVirtualTopicsByAPattern() throws Exception {
        Client client = connect();
        String prefix = virtual.getTopicName();
        ActiveMQQueue all = new ActiveMQQueue("Consumer.billing." + prefix + ".>");
        client.consumer(all).close();
        ActiveMQQueue single = new ActiveMQQueue("Consumer.billing." + prefix + ".x");
        MessageConsumer one = client.consumer(single);
        client.send(new ActiveMQTopic(prefix + ".x"), "1");
        client.send(new ActiveMQTopic(prefix + ".y.z"), "2");

        receivesOnly(client.consumer(all), "1", "2");
        receivesOnly(one, "1");
    }

    @Test
    void groupsQueueCollectsFromItsFirstUseAndAcrossCrashes() throws Exception {
        useOwnBroker();
        Client client = connect();
        client.send(virtual, "too early");
        client.consumer(group("billing")).close();
        client.send(virtual, "1");
        broker().crashAndRestart();
        connect().send(virtual, "2");

        receivesOnly(connect().consumer(group("billing")), "1", "2");
    }

    private ActiveMQQueue group(String name) {
        return new ActiveMQQueue("Consumer." + name + "." + virtual.getPhysicalName());
    }

    /** A composite has its first member's type; a member of another type is named with it. */
    private static ActiveMQDestination composite(ActiveMQDestination... members) {
        ActiveMQDestination first = members[0];
        return first.createDestination(Arrays.stream(members)
            .map(member -> member.isTopic() == first.isTopic()
                ? member.getPhysicalName()
                : member.getQualifiedName())
            .collect(Collectors.joining(",")));
    }
}
