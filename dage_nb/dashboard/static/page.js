// The standalone page: one stored run, and no kernel.

const pageMessage = JSON.parse(document.getElementById("run").textContent);
const pageStore = new Store();
pageStore.apply(pageMessage);
const pageReplies = new Map(pageMessage.replies.map(([asked, r]) => [JSON.stringify(asked), r]));

async function askPage(request) {
  const reply = pageReplies.get(JSON.stringify(request));
  if (reply) return reply;
  throw new Error(`This page holds no more. In a notebook, %dage show ${pageStore.run.id} has it all.`);
}

const pageApp = new App({ store: pageStore, runs: [], ask: askPage });
document.getElementById("without-scripts").replaceWith(pageApp.element);
