// A value that this browser keeps for whoever is signed in, and shows to no other name.
export class Saved {
  constructor(name, storage = "localStorage") {
    this.key = JSON.stringify([document.body.dataset.viewer, name]);
    this.storage = storage;
  }

  read() {
    try {
      return JSON.parse(window[this.storage].getItem(this.key));
    } catch {
      return null; // The browser keeps nothing for this site.
    }
  }

  // Says whether it was kept. The storage may be full, or switched off.
  write(value) {
    try {
      window[this.storage].setItem(this.key, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }
}
