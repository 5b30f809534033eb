// The files of a case, as chosen or dropped, and their upload.

import { callApi } from "./api.js";

export function postFiles(path, files, fields, signal) {
  const body = new FormData();
  for (const { file, path } of files) body.append("files", file, path);
  for (const [name, value] of Object.entries(fields)) body.append(name, JSON.stringify(value));
  return callApi(path, { method: "POST", body, signal });
}

export function listSelectedFiles(list) {
  return [...list].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
}

export async function listDroppedFiles(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(listEntryFiles))).flat() : listSelectedFiles(transfer.files);
}

async function listEntryFiles(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const files = [];
  // A directory is listed in batches, and an empty one ends it.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) {
    files.push(...(await Promise.all(batch.map(listEntryFiles))).flat());
  }
  return files;
}
