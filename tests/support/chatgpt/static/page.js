const isChat = location.pathname !== "/plugins" && !location.hash.startsWith("#settings");
await import(isChat || window.given.wall ? "./chat.js" : "./settings.js");
