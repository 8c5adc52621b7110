export type { Duration, QueueInfo, QueueSettings, RedriveOptions, SubscribeOptions, TableInfo } from "./admin.js";
export type { Bytes, Headers, ReceivedHeaders } from "./bytes.js";
export { type Client, connect, type ConnectOptions } from "./client.js";
export type { ConsumeOptions, Consumer, PopOptions } from "./consumer.js";
export type { Delivery } from "./delivery.js";
export { type ErrorKind, FabriqError } from "./error.js";
export type { Seconds } from "./limits.js";
export type { Message, Origin, Output, PushOptions } from "./message.js";
export type { Producer } from "./producer.js";
export type { Reader, ReadOptions } from "./reader.js";
export type { DeleteOptions, IndexRange, PutOptions, Row, RowChange, U64, WriteOutcome } from "./row.js";
export type { ScanOptions, Table, TableStats, Watch, WatchInfo, WatchList } from "./table.js";
export type { Task } from "./task.js";
export type {
  GroupInfo, GroupOffset, PartitionInfo, Position, TopicContents, TopicInfo, TopicRecord, TopicSettings,
} from "./topic.js";
export type { Handler, WorkOptions, WorkReport } from "./worker.js";
