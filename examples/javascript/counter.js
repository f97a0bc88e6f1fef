// The count lives in a closure, which a snapshot keeps like everything else.
globalThis.receiveMessage = (() => {
  let count = 0;
  return () => {
    // With no host to answer, sendMessage returns undefined.
    count += sendMessage({ ask: "step" }) ?? 1;
    return count;
  };
})();
