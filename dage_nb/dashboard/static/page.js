// The standalone page: one stored run, and no kernel.

const pageStore = new Store();
pageStore.apply(JSON.parse(document.getElementById("run").textContent));
document.body.append(new App({ store: pageStore, runs: [], controls: false }).element);
