import static java.nio.charset.StandardCharsets.UTF_8;

import com.networknt.schema.OutputFormat;
import com.networknt.schema.Schema;
import com.networknt.schema.SchemaRegistry;
import com.networknt.schema.SchemaRegistryConfig;
import com.networknt.schema.SpecificationVersion;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;
import org.rocksdb.WriteBufferManager;
import tools.jackson.core.JacksonException;
import tools.jackson.core.StreamReadFeature;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.cfg.JsonNodeFeature;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ArrayNode;
import tools.jackson.databind.node.ObjectNode;

/**
 * Kafka Streams with exactly_once_v2, RocksDB and one thread: strict JSON, both schemas, a digest of
 * the sorted value, and the id and sequence checks. It checks no token, and ids only within a partition.
 *
 * <p>Arguments: bootstrap servers, topic prefix, data folder, application id, schema folder, commit ms.
 */
public class StreamsPeer implements Processor<byte[], byte[], byte[], byte[]> {
  static final JsonMapper JSON = JsonMapper.builder()
      .enable(StreamReadFeature.STRICT_DUPLICATE_DETECTION)
      .enable(JsonNodeFeature.WRITE_PROPERTIES_SORTED)
      .build();
  static final Set<String> TERMINAL = Set.of("KILLED", "SPIKED", "ARCHIVED");
  static Schema envelope;
  static final Map<String, String> FAMILIES = Map.of("story", "story-context", "link", "link-event", "telling", "telling-event",
      "delivery", "delivery-media-available", "skill", "skill-warning", "system", "system-audit");
  static final Map<String, Schema> PAYLOADS = new HashMap<>();

  ProcessorContext<byte[], byte[]> context;
  KeyValueStore<byte[], byte[]> ids;
  KeyValueStore<byte[], byte[]> stories;
  MessageDigest sha;

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    ids = context.getStateStore("ids");
    stories = context.getStateStore("stories");
    try {
      sha = MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    String rule = judge(record);
    if (rule != null) {
      ObjectNode refusal = JSON.createObjectNode().put("rule", rule).put("body", new String(record.value(), UTF_8));
      context.forward(new Record<>(record.key(), JSON.writeValueAsBytes(refusal), record.timestamp()), "refused");
    }
  }

  /** Forwards the message if it is accepted. Returns the rule that refuses it, or null. */
  String judge(Record<byte[], byte[]> record) {
    JsonNode message;
    try {
      message = JSON.readTree(record.value());
    } catch (JacksonException e) {
      return "message.not_json";
    }
    JsonNode payload = message.path("payload");
    if (!envelope.validate(message, OutputFormat.BOOLEAN)) {
      return "schema";
    }
    String type = message.get("message_type").asString();
    if (!PAYLOADS.get(type.substring(0, type.indexOf('.'))).validate(payload, OutputFormat.BOOLEAN)) {
      return "schema";
    }
    byte[] id = ("bench\0" + message.get("message_id").asString().toLowerCase()).getBytes(UTF_8);
    byte[] digest = Arrays.copyOf(sha.digest(JSON.writeValueAsBytes(message)), 16);
    byte[] seen = ids.get(id);
    if (seen != null) {
      return Arrays.equals(seen, digest) ? null : "message_id.reused";
    }
    if (type.equals("story.context")) {
      byte[] storyKey = ("bench\0" + payload.get("story_id").asString()).getBytes(UTF_8);
      ArrayNode now = state(message, payload);
      byte[] last = stories.get(storyKey);
      if (last != null && !follows(JSON.readTree(last), now, payload)) {
        return "sequence";
      }
      stories.put(storyKey, JSON.writeValueAsBytes(now));
    }
    ids.put(id, digest);

    RecordHeaders headers = new RecordHeaders();
    headers.add("workspace", "bench".getBytes(UTF_8)).add("producer", "peer".getBytes(UTF_8));
    for (String name : new String[] {"message_id", "message_type", "correlation_id"}) {
      headers.add(name, message.get(name).asString().getBytes(UTF_8));
    }
    var from = context.recordMetadata().orElseThrow();
    headers.add("received_at", Instant.ofEpochMilli(record.timestamp()).toString().getBytes(UTF_8));
    headers.add("intake", (from.partition() + ":" + from.offset()).getBytes(UTF_8));
    context.forward(record.withHeaders(headers), "accepted");
    return null;
  }

  static ArrayNode state(JsonNode message, JsonNode payload) {
    ArrayNode state = JSON.createArrayNode().add(payload.get("sequence_number")).add(payload.get("updated_at"));
    state.add(payload.get("story_type")).add(message.get("correlation_id"));
    payload.propertyNames().forEach(state.addArray()::add);
    ObjectNode assets = state.addObject();
    payload.path("assets").forEach(asset -> assets.set(asset.get("asset_id").asString(), asset.get("asset_type")));
    JsonNode system = message.get("originating_system").get("system_id");
    return state.add(system).add(system);
  }

  static boolean follows(JsonNode last, JsonNode now, JsonNode payload) {
    String type = now.get(2).asString();
    if (now.get(0).asLong() <= last.get(0).asLong()
        || OffsetDateTime.parse(now.get(1).asString()).isBefore(OffsetDateTime.parse(last.get(1).asString()))
        || TERMINAL.contains(last.get(2).asString()) && !TERMINAL.contains(type)) {
      return false;
    }
    for (JsonNode member : last.get(4)) {
      if (!payload.has(member.asString()) && (type.equals("ACTIVE") || !member.asString().equals("lifecycle"))) {
        return false;
      }
    }
    return last.get(5).properties().stream().allMatch(asset -> asset.getValue().equals(now.get(5).get(asset.getKey())));
  }

  /** One cache for all stores, as the Kafka Streams guide to memory management advises. */
  public static class BoundedMemory implements RocksDBConfigSetter {
    static final Cache CACHE = new LRUCache(64L << 20, -1, false, 0.1);
    static final WriteBufferManager MEMTABLES = new WriteBufferManager(32L << 20, CACHE);

    @Override
    public void setConfig(String store, Options options, Map<String, Object> configs) {
      BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
      table.setBlockCache(CACHE).setCacheIndexAndFilterBlocks(true).setPinTopLevelIndexAndFilter(true);
      options.setWriteBufferManager(MEMTABLES);
      options.setTableFormatConfig(table);
    }

    @Override
    public void close(String store, Options options) {}
  }

  public static void main(String[] args) {
    RocksDB.loadLibrary();
    SchemaRegistry registry = SchemaRegistry.withDefaultDialect(SpecificationVersion.DRAFT_2020_12,
        builder -> builder.schemaRegistryConfig(SchemaRegistryConfig.builder().formatAssertionsEnabled(true).build()));
    envelope = registry.getSchema(JSON.readTree(Path.of(args[4], "envelope.json")));
    FAMILIES.forEach((kind, family) -> PAYLOADS.put(kind, registry.getSchema(JSON.readTree(Path.of(args[4], family + ".json")))));

    Topology topology = new Topology().addSource("intake", args[1] + "intake");
    topology.addProcessor("judge", StreamsPeer::new, "intake");
    for (String name : new String[] {"ids", "stories"}) {
      var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), Serdes.ByteArray(), Serdes.ByteArray());
      topology.addStateStore(store, "judge");
    }
    topology.addSink("accepted", args[1] + "accepted", "judge").addSink("refused", args[1] + "refused", "judge");

    boolean forLatency = Integer.parseInt(args[5]) < 100;
    Properties config = new Properties();
    config.putAll(Map.of(
        "bootstrap.servers", args[0],
        "state.dir", args[2],
        "application.id", args[3],
        "commit.interval.ms", args[5],
        "processing.guarantee", "exactly_once_v2",
        "num.stream.threads", "1",
        "default.key.serde", Serdes.ByteArraySerde.class.getName(),
        "default.value.serde", Serdes.ByteArraySerde.class.getName(),
        "rocksdb.config.setter", BoundedMemory.class.getName(),
        "consumer.session.timeout.ms", "6000"));
    config.putAll(Map.of(
        "producer.compression.type", "lz4",
        "producer.batch.size", "262144",
        "producer.linger.ms", forLatency ? "0" : "100",
        "producer.retry.backoff.ms", "1",
        "poll.ms", forLatency ? "5" : "100",
        "consumer.receive.buffer.bytes", "-1"));
    KafkaStreams streams = new KafkaStreams(topology, config);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(Duration.ofSeconds(20))));
    streams.start();
  }
}
