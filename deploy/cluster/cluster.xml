<!-- For every ClickHouse node: two shards of three replicas. Each node gets its SHARD, REPLICA and CLUSTER_SECRET from
     the environment. An insert needs most replicas of a shard, so with three, one may be down. -->
<clickhouse>
    <remote_servers replace="true">
        <truepath>
            <secret from_env="CLUSTER_SECRET"/>
            <shard>
                <internal_replication>true</internal_replication>
                <replica><host>clickhouse-1a</host><port>9000</port></replica>
                <replica><host>clickhouse-1b</host><port>9000</port></replica>
                <replica><host>clickhouse-1c</host><port>9000</port></replica>
            </shard>
            <shard>
                <internal_replication>true</internal_replication>
                <replica><host>clickhouse-2a</host><port>9000</port></replica>
                <replica><host>clickhouse-2b</host><port>9000</port></replica>
                <replica><host>clickhouse-2c</host><port>9000</port></replica>
            </shard>
        </truepath>
    </remote_servers>
    <macros>
        <shard from_env="SHARD"/>
        <replica from_env="REPLICA"/>
    </macros>
    <interserver_http_credentials>
        <user>replication</user>
        <password from_env="CLUSTER_SECRET"/>
    </interserver_http_credentials>
    <zookeeper>
        <node><host>keeper-1</host><port>9181</port></node>
        <node><host>keeper-2</host><port>9181</port></node>
        <node><host>keeper-3</host><port>9181</port></node>
    </zookeeper>
</clickhouse>
