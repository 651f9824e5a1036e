// The official x402 payer and facilitator behind one loopback server. Only the
// chain is stubbed.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { x402Client, x402HTTPClient } from "@x402/core/client";
import { x402Facilitator } from "@x402/core/facilitator";
import { ExactEvmScheme as Payer } from "@x402/evm/exact/client";
import { ExactEvmScheme as Facilitator } from "@x402/evm/exact/facilitator";
import { wrapFetchWithPayment } from "@x402/fetch";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";

const network = "eip155:84532";
const usdc = "0x036cbd53842c5426634e7929541ec2318f3dcf7e";

// What the tests read and set.
const state = { verifies: 0, settles: 0, transfers: 0, fault: "", authorization: "" };

const used = new Set();
const checkNonce = ({ functionName, args }) => {
  if (functionName === "transferWithAuthorization" && used.has(args[5].toLowerCase())) {
    throw new Error("execution reverted: authorization is used or canceled");
  }
};
const chain = {
  getAddresses: () => ["0x" + "11".repeat(20)],
  getCode: async ({ address }) => (address.toLowerCase() === usdc ? "0x60" : "0x"),
  readContract: async (call) => checkNonce(call),
  async writeContract(call) {
    checkNonce(call);
    if (state.fault === "revert") throw new Error("execution reverted: transfer amount exceeds balance");
    used.add(call.args[5].toLowerCase());
    return "0x" + String(++state.transfers).padStart(64, "0");
  },
  async waitForTransactionReceipt() {
    while (state.fault === "slow") await sleep(10);
    if (state.fault === "pending") throw new Error("timed out");
    return { status: "success" };
  },
};
const facilitator = new x402Facilitator().register(network, new Facilitator(chain));
const payer = new x402Client().register(network, new Payer(privateKeyToAccount(generatePrivateKey())));

const routes = {
  "/state": (changes) => Object.assign(state, changes),
  async "/verify"({ paymentPayload, paymentRequirements }, req) {
    state.verifies++;
    state.authorization = req.headers.authorization;
    while (state.fault === "stalled") await sleep(10);
    return facilitator.verify(paymentPayload, paymentRequirements);
  },
  async "/settle"({ paymentPayload, paymentRequirements }, req) {
    state.settles++;
    const answer = await facilitator.settle(paymentPayload, paymentRequirements);
    if (state.fault === "lost") req.socket.destroy();
    return answer;
  },
  async "/sign"(paymentRequired) {
    const headers = new x402HTTPClient(payer).encodePaymentSignatureHeader(await payer.createPaymentPayload(paymentRequired));
    return headers["PAYMENT-SIGNATURE"];
  },
  async "/fetch"({ url, headers }) {
    const resp = await wrapFetchWithPayment(fetch, payer)(url, { headers });
    return { status: resp.status, body: await resp.text(), receipt: new x402HTTPClient(payer).getPaymentSettleResponse((name) => resp.headers.get(name)) };
  },
};

createServer(async (req, res) => {
  try {
    const body = JSON.parse(Buffer.concat(await req.toArray()));
    res.end(JSON.stringify(await routes[req.url](body, req)));
  } catch (error) {
    res.writeHead(500).end(String(error));
  }
}).listen(process.argv[2], "127.0.0.1", () => console.log("listening"));
