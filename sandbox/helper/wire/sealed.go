package wire

// SealedFile is in a folder that AwaitClosed makes and that a sandbox cannot enter. The kubelet
// mounts a writable file of the node's in every container, and is told to put it there.
const SealedFile = "/.sandform/sealed/termination-log"
