// An OPC UA server that shares no code with the gateway's client, for tests and benchmarks.
//
//   node opcua-server.js PORT [TAGS] [HERTZ] [TYPE] [ITEMS]
//
// It serves the oven's variables in urn:oven, and TAGS more, nsu=urn:oven;s=T0 and up, of TYPE (Double),
// which each rise by 0.125 HERTZ times a second. It prints one JSON object a line: {ready, thumbprint},
// then {write, value, type} for each write that it accepts, and for the variables of addParts the index
// `range` that came with it and what the variable `holds` afterwards. It ends when its standard input closes.
// ITEMS limits the monitored items of one subscription.
const fs = require("fs");
const os = require("os");
const path = require("path");
const ua = require("node-opcua");

const [port, tags = 0, hertz = 0] = process.argv.slice(2, 5).map(Number);
const loadType = process.argv[5] || "Double";
const mostItems = Number(process.argv[6] || 0);
const print = (line) => process.stdout.write(JSON.stringify(line) + "\n");
console.log = console.error; // The library's own chatter stays off standard output.

// Arrays and structures, whose parts can be tags.
async function addParts(space, namespace, place) {
  const plain = (value) => (ArrayBuffer.isView(value) ? Array.from(value) : value);
  function record(node, name) {
    const write = node.writeAttribute.bind(node);
    node.writeAttribute = (context, request, done) => {
      const { value, dataType } = request.value.value;
      const sent = { write: name, value: plain(value), type: ua.DataType[dataType], range: request.indexRange.toEncodeableString() };
      write(context, request, (error, status) => {
        print({ ...sent, holds: plain(node.readValue().value.value) });
        done(error, status);
      });
    };
  }
  function array(name, dataType, value, dimensions) {
    const held = { dataType, value, dimensions, arrayType: dimensions ? "Matrix" : "Array" };
    record(namespace.addVariable({ ...place(name), dataType, valueRank: dimensions?.length ?? 1, value: held }), name);
  }
  array("Profile", "Double", [10, 20, 30]);
  array("Grid", "Int16", [1, 2, 3, 4, 5, 6], [2, 3]);
  array("Buttons", "Boolean", [false, false]);

  // Served by the program's own getter and setter, as most of node-opcua's examples are.
  for (const name of ["Bound", "Trusted"]) {
    let held = [10, 20, 30];
    const get = () => new ua.Variant({ dataType: "Double", arrayType: "Array", value: held });
    const set = (variant) => ((held = Array.from(variant.value)), ua.StatusCodes.Good);
    record(namespace.addVariable({ ...place(name), dataType: "Double", valueRank: 1, minimumSamplingInterval: 100, value: { get, set } }), name);
  }

  function structure(browseName, fields) {
    const type = namespace.createDataType({ browseName, isAbstract: false, subtypeOf: "Structure", partialDefinition: fields });
    const encoding = namespace.addObject({ browseName: { name: "Default Binary", namespaceIndex: 0 }, typeDefinition: "DataTypeEncodingType" });
    type.addReference({ referenceType: "HasEncoding", nodeId: encoding });
    return type;
  }
  const double = ua.resolveNodeId("Double");
  const tuning = structure("Tuning", [{ name: "Gain", dataType: double }]);
  const drive = structure("Drive", [
    { name: "Speed", dataType: double },
    { name: "Status", dataType: ua.resolveNodeId("UInt16") },
    { name: "Tuning", dataType: tuning.nodeId },
  ]);
  delete space.$$extraDataTypeManager; // The library gathers its types once, and has no public way to add one.
  await ua.ensureDatatypeExtracted(space);
  const made = (speed) => space.constructExtensionObject(drive, { speed, status: 4, tuning: { gain: 0.5 } });
  const variable = (name, value, more) =>
    namespace.addVariable({ ...place(name), dataType: drive.nodeId, value: { dataType: "ExtensionObject", value, ...more }, valueRank: more ? 1 : -1 });
  record(variable("Sealed", made(900)), "Sealed");
  record(variable("Drives", [made(100), made(200)], { arrayType: "Array" }), "Drives");
  const fan = variable("Fan", made(1200)); // Each of its members has a node of its own.
  fan.bindExtensionObject(made(1200), { createMissingProp: true });
  record(fan, "Fan");
  for (const member of fan.getComponents()) record(member, `Fan.${member.browseName.name}`);
}

async function addPlant(space) {
  const namespace = space.registerNamespace("urn:oven");
  const oven = namespace.addObject({ organizedBy: space.rootFolder.objects, browseName: "Oven" });
  const place = (name) => ({ componentOf: oven, browseName: name, nodeId: `s=${name}` });

  function add(name, dataType, initial, carrier = dataType) {
    const isArray = Array.isArray(initial) && dataType !== "Int64";
    const arrayType = isArray ? "Array" : "Scalar";
    let held = new ua.Variant({ dataType: carrier, arrayType, value: initial });
    const set = (variant) => {
      print({ write: name, value: isArray ? Array.from(variant.value) : variant.value, type: ua.DataType[variant.dataType] });
      held = variant;
      return ua.StatusCodes.Good;
    };
    const value = { get: () => held, set };
    namespace.addVariable({ ...place(name), dataType, valueRank: isArray ? 1 : -1, minimumSamplingInterval: 10, value });
  }

  namespace.addAnalogDataItem({
    ...place("Temp"),
    dataType: "Double",
    accessLevel: "CurrentRead",
    engineeringUnits: ua.standardUnits.degree_celsius,
    engineeringUnitsRange: { low: 0, high: 300 },
    value: { dataType: "Double", value: 180 },
  });
  add("Setpoint", "Double", 180);
  add("Auto", "Boolean", true);
  add("Real", "Float", 0.1);
  add("Int", "Int16", -5);
  add("Batch", "String", "0042");
  add("Zones", "Double", [1, 2]);
  add("Mode", namespace.addEnumerationType({ browseName: "Mode", enumeration: ["Off", "Bake"] }), 1, "Int32");

  await addParts(space, namespace, place);

  const add2 = namespace.addMethod(oven, {
    browseName: "Add",
    nodeId: "s=Add",
    inputArguments: [{ name: "a", dataType: "Int16" }, { name: "b", dataType: "Float" }],
    outputArguments: [{ name: "sum", dataType: "Double" }],
  });
  add2.bindMethod(async ([a, b], _context) => ({
    statusCode: ua.StatusCodes.Good,
    outputArguments: [{ dataType: "Double", value: a.value + b.value }],
  }));

  space.installAlarmsAndConditionsService();
  const server = space.rootFolder.objects.server;
  const alarm = namespace.instantiateAlarmCondition("AlarmConditionType", {
    browseName: "Door",
    componentOf: oven,
    conditionSource: server,
    conditionName: "DoorOpen",
    inputNode: new ua.NodeId(),
  });
  namespace.addMethod(oven, { browseName: "OpenDoor", nodeId: "s=OpenDoor" }).bindMethod(async (_inputs, _context) => {
    alarm.activateAlarm();
    alarm.raiseNewCondition({ message: "Door open", severity: 700, quality: ua.StatusCodes.Good, retain: true });
    return { statusCode: ua.StatusCodes.Good };
  });

  namespace.addMethod(oven, { browseName: "CloseDoor", nodeId: "s=CloseDoor" }).bindMethod(async (_inputs, _context) => {
    alarm.deactivateAlarm(false);
    alarm.raiseNewCondition({ message: "Door shut", severity: 0, quality: ua.StatusCodes.Good, retain: false });
    return { statusCode: ua.StatusCodes.Good };
  });

  // Two zones whose setpoints have one name and one type, and whose numeric ids Download exchanges.
  const zones = ["Zone1", "Zone2"].map((browseName) => namespace.addObject({ componentOf: oven, browseName }));
  const zoneIds = [7001, 7002];
  const addSetpoints = () =>
    zones.map((zone, i) => {
      let held = new ua.Variant({ dataType: "Double", value: 170 + i });
      const set = (variant) => {
        print({ write: zone.browseName.name, value: variant.value, type: "Double" });
        held = variant;
        return ua.StatusCodes.Good;
      };
      const place = { componentOf: zone, browseName: "Setpoint", nodeId: `i=${zoneIds[i]}` };
      return namespace.addVariable({ ...place, dataType: "Double", minimumSamplingInterval: 10, value: { get: () => held, set } });
    });
  let setpoints = addSetpoints();
  namespace.addMethod(oven, { browseName: "Download", nodeId: "s=Download" }).bindMethod(async (_inputs, _context) => {
    setpoints.forEach((node) => space.deleteNode(node));
    zoneIds.reverse();
    setpoints = addSetpoints();
    return { statusCode: ua.StatusCodes.Good };
  });

  const folder = namespace.addFolder(space.rootFolder.objects, { browseName: "Load" });
  return Array.from({ length: tags }, (_, i) =>
    namespace.addVariable({
      organizedBy: folder,
      browseName: `T${i}`,
      nodeId: `s=T${i}`,
      dataType: loadType,
      minimumSamplingInterval: 0,
      value: { dataType: loadType, value: i },
    }),
  );
}

async function main() {
  const pki = fs.mkdtempSync(path.join(os.tmpdir(), "opcua-pki-"));
  process.on("exit", () => fs.rmSync(pki, { recursive: true, force: true }));
  process.on("SIGTERM", () => process.exit());
  process.stdin.on("end", () => process.exit()).resume();
  const store = (name) =>
    new ua.OPCUACertificateManager({ rootFolder: path.join(pki, name), automaticallyAcceptUnknownCertificate: true });
  const server = new ua.OPCUAServer({
    port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCapabilities: mostItems ? { maxMonitoredItemsPerSubscription: mostItems } : {},
    serverCertificateManager: store("server"),
    userCertificateManager: store("users"),
    userManager: { isValidUser: (name, password) => name === "gateway" && password === "biscuit" },
  });
  await server.initialize();
  const load = await addPlant(server.engine.addressSpace);
  await server.start();
  let step = 0;
  if (hertz) {
    setInterval(() => {
      step += 0.125;
      load.forEach((node, i) => node.setValueFromSource({ dataType: loadType, value: i + step }));
    }, 1000 / hertz);
  }
  print({ ready: true, thumbprint: require("crypto").createHash("sha1").update(server.getCertificate()).digest("hex") });
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
