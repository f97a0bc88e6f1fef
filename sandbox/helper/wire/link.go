package wire

// LinkSocket is where a gateway listens for its sandbox's first process.
// The gateway sends one of the Want bytes, and gets it back with a new socket attached.
const LinkSocket = LinkDir + "/gateway"

// WardenSocket is where a warden listens. The first process sends MountTable with its own attached, and then each
// hidden file's name with its folder attached. For each it gets back one byte: an error number, or zero.
const (
	WardenSocket = LinkDir + "/warden"
	MountTable   = "/"
)

// EmptyFile, beside the helper, is mounted over each hidden file.
const EmptyFile = "empty"

// What a gateway can ask for.
const (
	WantTCP = 't'
	WantUDP = 'u'
)

// GatewayAddress is where published traffic comes from and goes to inside a sandbox.
// It is not 127.0.0.1, so what listens on or trusts only that address stays private.
func GatewayAddress() [4]byte { return [4]byte{127, 0, 0, 2} }
